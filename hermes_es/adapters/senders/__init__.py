"""Senders, and choosing those that the settings name."""

from hermes_es.ports import Sender
from hermes_es.settings import Settings


def configured_senders(settings: Settings) -> dict[str, Sender]:
    """A sender for each platform that `settings.reaches`. Each is imported only if it is wanted: httpx is slow to."""
    senders: dict[str, Sender] = {}
    timeout = settings.delivery.timeout_seconds
    if token := settings.telegram.token:
        from hermes_es.adapters.senders.telegram import TelegramSender

        senders["telegram"] = TelegramSender(settings.telegram.base_url, token, timeout)
    if token := settings.discord.token:
        from hermes_es.adapters.senders.discord import DiscordSender

        senders["discord"] = DiscordSender(settings.discord.base_url, token, timeout)
    if settings.webhooks:
        from hermes_es.adapters.senders.webhook import WebhookSender

        senders["webhook"] = WebhookSender(settings.webhooks, timeout)
    if settings.apprise:
        from hermes_es.adapters.senders.apprise import AppriseSender

        senders["apprise"] = AppriseSender(settings.apprise, timeout)
    for platform in settings.hermes_send.platforms:
        from hermes_es.adapters.senders.hermes import HermesSender

        senders[platform] = HermesSender(settings.hermes_send.command, timeout)
    return senders
