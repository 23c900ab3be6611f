"""The environment variables of the configuration's page. A test holds `READ` to the source."""

READ = {
    "GPULEDGER_CONFIG": "The configuration file. `--config` overrides it.",
    "GPULEDGER_SYSTEM_DIR": "The last folder in which `gpuledger.yaml` is looked for, in place of "
    "`/etc/gpuledger`.",
    "GPULEDGER_STORE": "The store's folder. It overrides `store`, and `--store` overrides it. "
    "While it is set, commands ask a service only if you give `--server`.",
    "GPULEDGER_SERVER": "The address of the service that commands ask, or `none`. It overrides "
    "`server`, and `--server` overrides it.",
    "GPULEDGER_TOKEN": "The token with which commands sign their requests to the service. Without "
    "it they use MUNGE.",
    "XDG_DATA_HOME": "The folder that holds the default store, in place of `~/.local/share`.",
    "KUBECONFIG": "The kubeconfig files, unless `collect.kubernetes` names one.",
    "KUBERNETES_SERVICE_HOST": "Kubernetes sets this, and gpuledger then knows that it runs in a "
    "pod.",
    "SLURM_CONF SLURM_CONF_SERVER": "Either tells `job` and `now` that this machine has a Slurm "
    "cluster. Slurm's commands get both, but not your preferences such as `SACCT_FORMAT`.",
    "CUDA_VISIBLE_DEVICES": "The GPUs that `watch` measures, as numbers or UUIDs.",
    "CUDA_DEVICE_ORDER": "It must be `PCI_BUS_ID` for `watch` to take GPU numbers on a machine "
    "that has several GPU models.",
    "SLURM_JOB_ID POD_NAMESPACE POD_NAME": "The job that the meter names in its log.",
    "RANK WORLD_SIZE OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE SLURM_PROCID "
    "SLURM_STEP_NUM_TASKS": "The meter's rank and the number of ranks, where `torch.distributed` "
    "has not been started.",
    "ACCELERATE_MIXED_PRECISION": "If it is `fp8`, the Hugging Face callback records that "
    "precision.",
    "SUDO_USER USER": "The admin that `doctor` puts in its starter configuration.",
    "NOTIFY_SOCKET": "systemd sets this, and the service reports its health there.",
    "TERM": "If it is `dumb`, `watch` shows no live line.",
    "_GPULEDGER_COMPLETE": "The script of `gpuledger completion` sets this when you press Tab.",
}
OF_LIBRARIES = {
    "XDG_CONFIG_HOME": "On Linux, the folder that holds `gpuledger/gpuledger.yaml`, in place of "
    "`~/.config`.",
    "TZ": "This machine's time zone, which is the default of `timezone`.",
    "TMPDIR": "The folder for temporary files, such as the copy of standard input.",
    "HF_TOKEN": "The token for a gated or private model on the Hugging Face Hub.",
    "SSL_CERT_FILE": "A private certificate authority, for the endpoint of `plan ladder`'s trial.",
}
