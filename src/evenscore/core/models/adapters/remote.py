"""A model behind someone else's endpoint."""

import itertools
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import urllib3
from urllib3.exceptions import HTTPError, MaxRetryError, ReadTimeoutError

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, UpstreamError, UpstreamTimeoutError
from evenscore.core.models.links import Link
from evenscore.core.models.model import Model, StoredModel
from evenscore.core.models.outputs import checked_margins, link_of, one_score_each, positive_class, trial_rows
from evenscore.core.models.upstream import protocols
from evenscore.core.models.upstream.endpoint import Endpoint, RowsRefusedError, credentials

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table

_CONNECTIONS = 64
_REFUSALS = (400, 413, 422)


class RemoteModel(Model):
    """Calls a model server in batches, over pooled connections. ``budget`` is None when serving."""

    remote = True

    def __init__(
        self, endpoint: Endpoint, features: tuple[Feature, ...], link: Link, budget: int | None = None
    ):
        self.endpoint, self.features, self.link, self.budget = endpoint, features, link, budget
        self._protocol = endpoint.protocol or protocols.protocol_of(endpoint.url)
        self._calls = itertools.count(1)
        retries = urllib3.Retry(
            total=endpoint.retries,
            redirect=False,
            allowed_methods=None,  # Scoring changes nothing, so a POST is safe to repeat.
            status_forcelist=(429, 502, 503, 504),
            backoff_factor=0.05,
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        headers = {"Content-Type": "application/json", **credentials()}
        self._pool = urllib3.PoolManager(
            maxsize=_CONNECTIONS, timeout=endpoint.timeout, retries=retries, headers=headers
        )

    @classmethod
    def adapt(
        cls, endpoint: Endpoint, table: "Table", *, positive: object, not_features: Collection[str]
    ) -> "RemoteModel":
        """Send some of the table's rows, to learn whether the server answers with probabilities."""
        if endpoint.scored_class is None and not positive_class(positive):
            endpoint = msgspec.structs.replace(endpoint, scored_class=0)
        model = cls(endpoint, table.infer_features(without=not_features), "identity", endpoint.budget)
        rows = trial_rows(table, model.features)
        try:
            model.link = link_of(model.margins(rows.values, rows.unseen))
        except UpstreamError as error:
            raise InputError(" ".join([str(error), *getattr(error, "__notes__", ())])) from error
        return model

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        size, margins = self.endpoint.batch_rows, np.empty(len(values))
        for start in range(0, len(values), size):
            margins[start : start + size] = self._batch_margins(values[start : start + size], unseen)
        return margins

    def save(self, folder: Path) -> StoredModel:
        return StoredModel("remote", self.link, msgspec.to_builtins(self.endpoint))

    def _batch_margins(self, values: Matrix, unseen: Sequence[str]) -> Vector:
        if self.budget is not None and next(self._calls) > self.budget:
            raise InputError(
                f"The budget of {self.budget:,} calls to the upstream model is spent. "
                "Raise --upstream-budget or --upstream-batch-rows, or give fewer rows."
            )
        endpoint, columns = self.endpoint, protocols.json_columns(self.features, values, unseen)
        if self._protocol == "oip":
            request = protocols.oip_request(columns, self._declared_inputs, endpoint.output)
        elif self._protocol == "mlflow":
            request = protocols.mlflow_request(columns)
        else:
            request = protocols.json_request(columns, endpoint.field)
        response = self._call("POST", endpoint.url, msgspec.json.encode(request))
        if response.status != 200:
            kind = RowsRefusedError if response.status in _REFUSALS else UpstreamError
            error = kind(f"The upstream model answered with status {response.status}.")
            # The body may repeat a request's values, so it stays out of the message, which servers log.
            error.add_note(f"It said: {response.data[:500].decode(errors='replace')}")
            raise error
        return self._read(response.data, len(values))

    def _read(self, body: bytes, rows: int) -> Vector:
        find_scores = protocols.oip_scores if self._protocol == "oip" else protocols.json_scores
        try:
            answer = find_scores(msgspec.json.decode(body), self.endpoint.output)
            scores = one_score_each(answer, rows, int(self.endpoint.scored_class != 0))
            return checked_margins(scores, self.link)
        except InputError as error:
            raise UpstreamError(f"The upstream cannot be used. {error}") from error
        except (KeyError, TypeError, ValueError) as error:
            raise UpstreamError(
                f"The upstream's answer is not JSON in the {self._protocol!r} protocol. "
                "Check the URL, or give --upstream-protocol."
            ) from error

    @cached_property
    def _declared_inputs(self) -> tuple[protocols.Tensor, ...]:
        response = self._call("GET", self.endpoint.url.rpartition("/infer")[0])
        if response.status >= 500:
            raise UpstreamError(
                f"The upstream answered a request for metadata with status {response.status}."
            )
        try:
            metadata: dict[str, Any] = msgspec.json.decode(response.data, type=dict)
            return msgspec.convert(metadata.get("inputs") or (), tuple[protocols.Tensor, ...])
        except msgspec.DecodeError:
            return ()

    def _call(self, method: str, url: str, body: bytes | None = None) -> urllib3.BaseHTTPResponse:
        try:
            return self._pool.request(method, url, body=body, redirect=False)
        except HTTPError as error:
            cause = error.reason if isinstance(error, MaxRetryError) else error
            if isinstance(cause, ReadTimeoutError) or isinstance(cause and cause.__cause__, TimeoutError):
                raise UpstreamTimeoutError(
                    f"The upstream model did not answer within {self.endpoint.timeout:g} s. "
                    "Check it, or raise EVENSCORE_UPSTREAM_TIMEOUT."
                ) from error
            raise UpstreamError(
                f"The upstream model cannot be reached: {cause}. Check --upstream."
            ) from error
