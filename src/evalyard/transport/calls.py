"""What all the calls of one run share."""

import ssl
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from evalyard.control import Control
from evalyard.errors import InputError
from evalyard.formats.text import require_file
from evalyard.secrets.vault import Vault
from evalyard.suite.live import Environment, Pacing
from evalyard.transport.exchange import DEFAULT_RETRIES, DEFAULT_RETRY_DELAY_S, DEFAULT_TIMEOUT_MS, Policy
from evalyard.transport.limits import Budget
from evalyard.transport.network import Network, Route
from evalyard.transport.requests import checked_base_url
from evalyard.transport.settings import Settings

T = TypeVar("T")


@dataclass
class Calls:
    vault: Vault
    control: Control
    environment: Environment
    concurrency: int
    budget: Budget
    tokens_folder: Path
    keyless: bool
    _shared: dict[Hashable, Any] = field(default_factory=dict)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The run's one object for this key, such as a connector's limiter."""
        with self._lock:
            if key not in self._shared:
                self._shared[key] = make()
            found: T = self._shared[key]
            return found

    @property
    def network(self) -> Network:
        return self.shared("network", lambda: Network(self.control))

    @property
    def route(self) -> Route:
        return self.shared("route", self._route)

    def close(self) -> None:
        if "network" in self._shared:
            self.network.close()

    def _route(self) -> Route:
        spec, settings = self.environment, Settings(self.vault)
        proxy = spec.proxy and checked_base_url(settings.text(spec.proxy, spec.at("proxy")), spec.at("proxy"), "proxy")
        if not spec.ca_bundle:
            return Route(proxy)
        route = Route(proxy, bundle := settings.file(spec.ca_bundle, spec.at("ca_bundle")))
        require_file(bundle, "The CA bundle", spec.at("ca_bundle"))
        try:
            _ = route.tls
        except ssl.SSLError:
            raise InputError("the CA bundle holds no certificate in PEM form.", spec.at("ca_bundle")) from None
        return route


def policy_for(*pacings: Pacing, repeatable: bool) -> Policy:
    """Each setting from the first of `pacings` that has it. Giving `retry_count` says that calls can be repeated."""

    def first(name: str, default: Any) -> Any:
        return next((value for pacing in pacings if (value := getattr(pacing, name)) is not None), default)

    return Policy(
        timeout_ms=first("timeout_ms", DEFAULT_TIMEOUT_MS),
        retries=first("retry_count", DEFAULT_RETRIES),
        delay_s=first("retry_delay", DEFAULT_RETRY_DELAY_S),
        repeatable=repeatable or first("retry_count", None) is not None,
    )
