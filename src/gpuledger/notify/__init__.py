"""Messages by e-mail, chat and webhook."""

from gpuledger.notify.addresses import Owner, addresses_of
from gpuledger.notify.delivery import Delivery, send
from gpuledger.notify.message import Message

__all__ = ["Delivery", "Message", "Owner", "addresses_of", "send"]
