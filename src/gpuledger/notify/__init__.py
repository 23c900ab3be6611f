"""Messages by e-mail, chat and webhook."""

from gpuledger.notify.addresses import Owner, addresses_of
from gpuledger.notify.delivery import Delivery, Message, send

__all__ = ["Delivery", "Message", "Owner", "addresses_of", "send"]
