"""Webhook delivery, following the Standard Webhooks specification."""

from vidmod.webhooks.outbox import Outbox
from vidmod.webhooks.receivers import Receiver

__all__ = ["Outbox", "Receiver"]
