"""The JSON rows that several questions share. A released key is never removed."""

from datetime import UTC, datetime
from typing import Annotated, TypedDict

import msgspec

from bot.forecast.outlook import Basis, Forecast
from bot.model import Job
from bot.questions.cluster import ClusterView

Time = Annotated[str, msgspec.Meta(description="RFC 3339, in UTC")] | None


class ForecastRow(TypedDict):
    cluster: str
    id: str | None
    name: str | None
    likely: Time
    by: Time
    basis: Basis


def iso(moment: float | None) -> str | None:
    if moment is None or not 0 < moment < 2**37:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def forecast_row(cluster: ClusterView, job: Job, forecast: Forecast) -> ForecastRow:
    return {
        "cluster": cluster.name,
        "id": job.id,
        "name": job.name or None,
        "likely": iso(forecast.likely),
        "by": iso(forecast.by),
        "basis": forecast.basis,
    }
