/* Preloaded into slurmdbd by slurm.sh.
 *
 * Slurm writes a message's length and its body separately. TCP holds the body back until the
 * length is acknowledged, and holds the acknowledgement back for 40 ms. That made every sacctmgr
 * take 0.4 s. This turns both delays off; on what is no TCP socket, the calls just fail.
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t read(int fd, void *buffer, size_t size) {
  ssize_t count = syscall(SYS_read, fd, buffer, size);
  int on = 1, error = errno;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
  errno = error;
  return count;
}
