"""The progress bar, the JSON-lines log, TensorBoard and the profiler."""

import contextlib
import json
import tempfile
import time
from pathlib import Path

import jax
from tensorboardX import SummaryWriter
from tqdm import tqdm

from soar_jax.runtime.storage import AnyPath, is_remote, replacing
from soar_jax.runtime.terminal import progress, say

LOG, TENSORBOARD = "log.jsonl", "tensorboard"  # in the folder of a run
_SECONDS_BETWEEN_LINES = 30
_PROFILED_AFTER, _PROFILED_STEPS = 2, 3  # the first steps compile and warm up


def read_log(path: AnyPath) -> list[dict[str, float]]:
    """Reads each step's record. A kill can leave half a line at the end."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n")]


class TrainingLog(contextlib.AbstractContextManager):
    """Records every step. Records from after the checkpoint that a run resumes from are dropped."""

    def __init__(self, folder: AnyPath, first_step: int, last_step: int, batch_size: int, profile: bool) -> None:
        self._folder = folder
        self._open = contextlib.ExitStack()
        self._trace = contextlib.ExitStack()
        # A file in a bucket cannot grow, so it is written here and uploaded with each checkpoint.
        self._local = Path(self._open.enter_context(tempfile.TemporaryDirectory())) if is_remote(folder) else folder
        self._open.callback(self.upload)
        with replacing(self._local / LOG) as scratch:
            scratch.write_text("".join(f"{json.dumps(r)}\n" for r in read_log(folder / LOG) if r["step"] <= first_step))
        self._lines = self._open.enter_context((self._local / LOG).open("a", buffering=1))
        self._board = self._open.enter_context(SummaryWriter(str(self._local / TENSORBOARD), purge_step=first_step + 1))
        layout = "Training {percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}"
        self._bar = self._open.enter_context(
            progress(total=last_step, initial=first_step, bar_format=layout, smoothing=0.05)
        )
        self._batch_size = batch_size
        self._last_step = last_step
        self._trace_from = first_step + _PROFILED_AFTER if profile else -_PROFILED_STEPS
        self._previous = time.monotonic()
        self._waited = 0.0
        self._printed = (first_step, self._previous)

    def write(self, step: int, metrics: dict[str, float]) -> None:
        """Records one step, and shows the progress."""
        now = time.monotonic()
        seconds = now - self._previous
        self._previous = now
        metrics = {**metrics, "clips_per_second": self._batch_size / seconds}
        self._lines.write(json.dumps({"step": step, **metrics}) + "\n")
        for name, value in metrics.items():
            self._board.add_scalar(f"train/{name}", value, step)
        if step == self._trace_from:
            self._trace.enter_context(jax.profiler.trace(self._local / TENSORBOARD, create_perfetto_trace=True))
        elif step == self._trace_from + _PROFILED_STEPS:
            self._trace.close()

        def status(steps: int, seconds: float, waited: float) -> str:
            pace = f"{steps * self._batch_size / seconds:.1f} clips/s, {min(waited / seconds, 1):.0%} waiting for data"
            return f"{pace}, loss {metrics['loss']:.3f}, accuracy {metrics['accuracy']:.0%}"

        self._bar.set_postfix_str(status(1, seconds, metrics["data_wait"]), refresh=False)
        self._bar.update()
        # A log file cannot show a bar, so it gets a line now and then.
        self._waited += metrics["data_wait"]
        steps = step - self._printed[0]
        seconds = now - self._printed[1]
        if self._bar.disable and (seconds > _SECONDS_BETWEEN_LINES or step == self._last_step):
            left = tqdm.format_interval((self._last_step - step) * seconds / steps)
            say(f"step {step}/{self._last_step}, {left} left, {status(steps, seconds, self._waited)}")
            self._printed = (step, now)
            self._waited = 0.0

    def upload(self) -> None:
        """Copies the log to the bucket, if the run is in one."""
        if self._local is not self._folder:
            for file in filter(Path.is_file, self._local.rglob("*")):
                with replacing(self._folder / str(file.relative_to(self._local))) as scratch:
                    scratch.write_bytes(file.read_bytes())

    def __exit__(self, *_: object) -> None:
        with self._open:
            self._trace.close()
