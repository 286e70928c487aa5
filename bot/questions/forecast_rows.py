"""A forecast, as several questions publish it."""

from msgspec import Struct

from bot.forecast import Basis, Forecast
from bot.model import Job
from bot.questions.cluster import ClusterView
from bot.questions.published import Timestamp


class ForecastRow(Struct):
    cluster: ClusterView
    id: str | None
    name: str | None
    likely: Timestamp | None
    by: Timestamp | None
    basis: Basis


def forecast_row(cluster: ClusterView, job: Job, forecast: Forecast) -> ForecastRow:
    likely, by = Timestamp.of(forecast.likely), Timestamp.of(forecast.by)
    return ForecastRow(cluster, job.id, job.name or None, likely, by, forecast.basis)
