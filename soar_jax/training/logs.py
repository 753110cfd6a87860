"""The progress bar, the JSON-lines log and TensorBoard."""

import contextlib
import json
import time

from tensorboardX import SummaryWriter
from tqdm import tqdm

from soar_jax.storage import replacing
from soar_jax.workdir import Workdir

_SECONDS_BETWEEN_LINES = 30


class TrainingLog(contextlib.AbstractContextManager):
    """Records every step. Records from after the checkpoint that a run resumes from are dropped."""

    def __init__(self, workdir: Workdir, first_step: int, last_step: int, batch_size: int) -> None:
        with replacing(workdir.log) as scratch:
            lines = workdir.log.read_text().splitlines(keepends=True) if workdir.log.exists() else []
            scratch.write_text("".join(x for x in lines if x.endswith("}\n") and json.loads(x)["step"] <= first_step))
        self._lines = workdir.log.open("a", buffering=1)
        self._board = SummaryWriter(str(workdir.tensorboard), purge_step=first_step + 1)
        layout = "Training {percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}"
        self._bar = tqdm(total=last_step, initial=first_step, bar_format=layout, disable=None, smoothing=0.05)
        self._batch_size, self._last_step = batch_size, last_step
        self._previous = time.monotonic()
        self._printed = (first_step, self._previous)

    def write(self, step: int, metrics: dict[str, float]) -> None:
        now = time.monotonic()
        metrics = {**metrics, "clips_per_second": self._batch_size / (now - self._previous)}
        self._previous = now
        self._lines.write(json.dumps({"step": step, **metrics}) + "\n")
        for name, value in metrics.items():
            self._board.add_scalar(f"train/{name}", value, step)

        scores = f"loss {metrics['loss']:.3f}, accuracy {metrics['accuracy']:.0%}"
        self._bar.set_postfix_str(f"{metrics['clips_per_second']:.1f} clips/s, {scores}", refresh=False)
        self._bar.update()
        # A log file cannot show a bar, so it gets a line now and then.
        printed_step, printed_at = self._printed
        if self._bar.disable and (now - printed_at > _SECONDS_BETWEEN_LINES or step == self._last_step):
            pace = (step - printed_step) / (now - printed_at)
            left = tqdm.format_interval((self._last_step - step) / pace)
            print(f"step {step}/{self._last_step}, {left} left, {pace * self._batch_size:.1f} clips/s, {scores}")
            self._printed = (step, now)

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._board.close()
        self._lines.close()
