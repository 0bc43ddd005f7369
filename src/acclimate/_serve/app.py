"""The service's routes."""

from concurrent.futures import Executor
from functools import partial
from itertools import cycle
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from acclimate._data.places import PATH
from acclimate._errors import UsageError
from acclimate._loading.predicting import predicted_batches
from acclimate._output.predictions import Predictions
from acclimate._progress import muted
from acclimate._serve.gate import Access, Gate, error_response
from acclimate._serve.intake import Intake
from acclimate._serve.keeping import Keeper
from acclimate._serve.metrics import Metrics
from acclimate._serve.models import ModelInService
from acclimate._serve.sources import source_of
from acclimate._serve.uploads import parse_query


def make_app(
    model: ModelInService, workers: Executor, keeper: Keeper | None, access: Access, metrics: Metrics
) -> Starlette:
    """The service. Only the `workers` parse, decode and predict, so `/health` answers however busy they are."""
    intake = Intake(workers)
    metrics.waiting.set_function(lambda: intake.waiting)

    def answer(request: Request, body: bytes) -> Response:
        query = parse_query(body, request.headers.get("content-type", ""), request.query_params.multi_items())
        model_id, network = model.served
        with muted():
            source = source_of(query, network.description.rules())
        batches = predicted_batches(network, [(source, "The request")], top_k=query.top_k, quiet=True)
        predictions = Predictions._joined(batches)

        metrics.count_predictions(predictions.labels)
        if predictions.review is not None:
            metrics.reviews.inc(int(predictions.review.sum()))
            if keeper:
                keeper.keep(query, predictions.review.tolist())
        names = cycle(upload.name for upload in query.uploads)
        records = [record | {PATH: name} for record, name in zip(predictions._records(), names, strict=False)]
        return JSONResponse({"model_id": model_id, "predictions": records})

    async def predict(request: Request) -> Response:
        try:
            return await intake.answer(request, partial(answer, request))
        except UsageError as error:
            return error_response(400, str(error))

    async def health(_: Request) -> Response:
        warning = {"warning": model.problem} if model.problem else {}
        return JSONResponse({"status": "ok", "model_id": model.served.model_id, **warning})

    async def prometheus(_: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return Starlette(
        routes=[Route("/predict", predict, methods=["POST"]), Route("/health", health), Route("/metrics", prometheus)],
        middleware=[Middleware(Gate, access=access, metrics=metrics)],
        exception_handlers={HTTPException: _no_such_route, Exception: _failed},
    )


async def _no_such_route(_: Request, error: Any) -> Response:
    response = error_response(error.status_code, "The service has POST /predict, GET /health and GET /metrics.")
    response.headers.update(error.headers or {})
    return response


async def _failed(_: Request, error: Exception) -> Response:
    return error_response(500, f"The service failed with a {type(error).__name__}. Its log has the cause.")
