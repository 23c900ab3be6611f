"""Messages by e-mail, chat and webhook."""

from gpuledger.notify.delivery import Delivery, Message, Owner, addresses_of, send

__all__ = ["Delivery", "Message", "Owner", "addresses_of", "send"]
