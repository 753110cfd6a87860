"""The model behind the service: it batches the requests that wait, and takes up a newer model from its folder."""

import asyncio
import concurrent.futures
import contextlib
import itertools
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from soar_jax.data.viewing import Decoded
from soar_jax.inference.answers import Prediction, Segment
from soar_jax.inference.model import Model, load
from soar_jax.inference.model_files import read_record
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.parallel import thread_count
from soar_jax.runtime.storage import as_path
from soar_jax.runtime.terminal import say, warn

_POLL_SECONDS = 1.0
_TIMELINES_AT_ONCE = 2


class _Job(NamedTuple):
    model: Model  # the one that chose the views
    video: Decoded
    answer: asyncio.Future[Prediction]


class Answerer:
    """Answers with the newest model of a folder. A request keeps the model that it began with."""

    def __init__(self, workdir: str) -> None:
        self._workdir = workdir
        self._record = read_record(as_path(workdir))
        self.model = load(workdir)
        self.model.warm_up()
        self._jobs = asyncio.Queue[_Job]()
        self._reloading = asyncio.Lock()
        self._decoders = concurrent.futures.ThreadPoolExecutor(thread_count(0))
        # Threads of their own, so that long recordings cannot hold up short clips.
        self._timelines = concurrent.futures.ThreadPoolExecutor(_TIMELINES_AT_ONCE)
        self._device = concurrent.futures.ThreadPoolExecutor(1)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Does its work during the block."""
        tasks = [asyncio.create_task(work) for work in (self._answer_in_batches(), self._follow_folder())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()

    async def predict(self, video: Path) -> Prediction:
        """Does what `Model.predict` does. A video is decoded alone, so that a bad one fails alone."""
        model = self.model
        loop = asyncio.get_running_loop()
        decoded = await loop.run_in_executor(self._decoders, model.decode, video)
        self._jobs.put_nowait(job := _Job(model, decoded, loop.create_future()))
        return await job.answer

    async def timeline(self, video: Path) -> list[Segment]:
        """Does what `Model.timeline` does."""
        segments = self.model.timeline(video)
        return await asyncio.get_running_loop().run_in_executor(self._timelines, lambda: list(segments))

    async def refresh(self) -> None:
        """Takes up the folder's model if that has changed, once it is warm."""
        async with self._reloading:
            record = await asyncio.to_thread(read_record, as_path(self._workdir))
            if record != self._record:
                self._record = record  # a damaged one is tried only once
                self.model = await asyncio.to_thread(self._load_warm)
                say(f"Now answering with the updated model, of {len(self.model.classes)} classes")

    def _load_warm(self) -> Model:
        model = self.model.reloaded(self._workdir)
        model.warm_up()
        return model

    async def _follow_folder(self) -> None:
        told = ""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.refresh()
            except (SoarError, OSError) as error:
                if str(error) != told:
                    warn(f"Keeping the model that is loaded. {(told := str(error))}")

    async def _answer_in_batches(self) -> None:
        while True:
            jobs = [await self._jobs.get()]
            while len(jobs) < jobs[0].model.batch_size and not self._jobs.empty():
                jobs.append(self._jobs.get_nowait())
            for model, batch in itertools.groupby(jobs, key=lambda job: job.model):
                await self._answer(model, list(batch))

    async def _answer(self, model: Model, jobs: list[_Job]) -> None:
        running = asyncio.get_running_loop().run_in_executor(self._device, model.answer_all, [j.video for j in jobs])
        await asyncio.wait([running])
        for number, job in enumerate(jobs):
            if job.answer.cancelled():
                continue
            if error := running.exception():
                job.answer.set_exception(error)
            else:
                job.answer.set_result(running.result()[number])
