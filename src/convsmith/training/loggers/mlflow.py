from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import mlflow
from filelock import FileLock
from lightning.pytorch import loggers

from convsmith.config.root import Config
from convsmith.config.sections import MLflowConfig
from convsmith.core.files import writing
from convsmith.core.messages import UserError, first_line
from convsmith.training.loggers.base import DashboardLogger, default_run_name

_ID_TAG = "convsmith_id"
_SECONDS_TO_FINISH = 60


def _open_experiment(uri: str, name: str) -> tuple[mlflow.MlflowClient, Any]:
    """The jobs of a sweep arrive together, and only one may create a local database's tables, or the experiment."""
    scheme, _, path = uri.rpartition("://")
    is_local = scheme in ("", "file", "sqlite")
    store = Path(unquote(path.removeprefix("/") if scheme == "sqlite" else path).partition("?")[0]).absolute()
    with writing(store), FileLock(store.with_name(f".{store.name}.lock")) if is_local else nullcontext():
        client = mlflow.MlflowClient(uri)
        if client.get_experiment_by_name(name) is None:
            try:
                client.create_experiment(name)
            except mlflow.MlflowException:
                if client.get_experiment_by_name(name) is None:  # otherwise another job was quicker
                    raise
        return client, client.get_experiment_by_name(name)


class RunLogger(loggers.MLFlowLogger, DashboardLogger):
    """A resumed run finds its MLflow run again by a tag."""

    def __init__(self, config: Config, folder: Path, first_step: int) -> None:
        settings = cast(MLflowConfig, config.logger)
        self._sender = ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()
        uri = settings.tracking_uri or mlflow.get_tracking_uri()
        tags = {_ID_TAG: settings.id, **({"group": settings.group} if settings.group else {})}
        try:
            client, experiment = _open_experiment(uri, settings.experiment)
            search = f"tags.{_ID_TAG} = '{settings.id}'"
            earlier = client.search_runs([experiment.experiment_id], search)
            run_id = earlier[0].info.run_id if earlier else None
            run_name = settings.run_name or default_run_name(config)
            super().__init__(settings.experiment, run_name, uri, tags, run_id=run_id)
            if earlier:
                client.update_run(self.run_id or "", status="RUNNING")
            else:  # MLflow refuses to change a parameter, as added epochs would
                self.log_hyperparams(config.plain())
        except mlflow.MlflowException as error:
            raise UserError(f"MLflow cannot log this run: {first_line(error)}") from error

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """From another thread: the client retries for minutes when its server is down."""
        self._pending.append(self._sender.submit(super().log_metrics, dict(metrics), step))
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()

    def log_pictures(self, paths: Mapping[str, Path], step: int) -> None:
        for path in paths.values():
            self.experiment.log_artifact(self.run_id, str(path), "pictures")

    def log_tables(self, paths: Mapping[str, Path], step: int) -> None:
        for path in paths.values():
            self.experiment.log_artifact(self.run_id, str(path), "tables")

    def finalize(self, status: str = "success") -> None:
        """Lightning calls this before the result is written, which must not wait for a server."""

    def finish(self, exit_code: int, result: Mapping[str, Any]) -> None:
        wait(self._pending, timeout=_SECONDS_TO_FINISH)
        self._sender.shutdown(wait=False, cancel_futures=True)
        super().finalize({0: "FINISHED", 1: "FAILED"}.get(exit_code, "KILLED"))
