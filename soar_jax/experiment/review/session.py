"""One review of one work directory. Many threads may ask it, while one long job at a time runs behind them."""

import dataclasses
import threading
import traceback
import unicodedata
from collections.abc import Callable, Sequence

from soar_jax.experiment.review import refitting
from soar_jax.experiment.review.board import Board, Layout, key_of, name_of
from soar_jax.experiment.review.pile import Pile, gather, list_files
from soar_jax.experiment.review.refitting import Figures, Refit
from soar_jax.experiment.updating import can_undo, undo
from soar_jax.experiment.workdir import Workdir
from soar_jax.inference.model import Model
from soar_jax.inference.model_files import has_model, read_record
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.locking import held_briefly
from soar_jax.runtime.storage import is_remote
from soar_jax.runtime.terminal import warn
from soar_jax.sources.decisions import NO_ACTION, Decision, read_decisions, spelt_as, write_decisions
from soar_jax.video.media import Video

_LONGEST_CLASS = 100  # characters


@dataclasses.dataclass(frozen=True)
class Status:
    """What a review is doing."""

    busy: str  # the job that runs, or nothing
    error: str  # why the last job failed
    revision: int  # of the layout; 0 while there is none
    can_undo: bool
    before: Figures | None  # of the model before this review's last update or undo


@dataclasses.dataclass(frozen=True)
class Decided:
    """A decision, as the page shows it."""

    name: str
    label: str
    is_learned: bool  # whether the model was fitted with it
    has_preview: bool


@dataclasses.dataclass(frozen=True)
class Ledger:
    """All decisions, by their clips' keys."""

    decisions: dict[str, Decided]
    changes: int  # that the model does not have yet, withdrawn decisions among them


class Review:
    """Making one checks its inputs. `start` does the long work."""

    def __init__(self, workdir: str, sources: Sequence[str]) -> None:
        self._folder = folder = Workdir(workdir)
        if is_remote(folder.path):
            raise SoarError(f"{folder.path} is in a bucket. Copy it to a local folder to review it.")
        if has_model(folder.path) and not folder.record.exists():
            raise SoarError(f"{folder.path} is an export, which cannot learn. Pass the --workdir of its training.")
        if (run := folder.read()).config.method != "focus":
            raise SoarError(
                f"{folder.path} trained a network, which cannot be updated in seconds. "
                "Train --config=custom:small, whose method is focus, in a new --workdir."
            )
        read_decisions(folder.decisions)
        self._videos = list_files(sources)
        self._learned = run.decisions
        self._record = read_record(folder.path)
        self._pile: Pile | None = None
        self._board: Board | None = None
        self._seen: dict[str, Video] = {}  # every clip that a board has had, by its key
        self._working = threading.Lock()
        self._busy = self._error = ""
        self._revision = 0
        self._before: Figures | None = None

    def start(self, model: Callable[[], Model]) -> None:
        """Begins to look through the videos. `model` gives the one that finds the events of long ones."""
        self._model = model
        self.reload()

    def status(self) -> Status:
        """Says what it is doing. If another command has replaced the model, that is to follow it."""
        if not (self._working.locked() or self._error) and read_record(self._folder.path) != self._record:
            self.reload()
        return Status(self._busy, self._error, self._revision, can_undo(self._folder), self._before)

    @property
    def layout(self) -> Layout:
        """Returns what the page shows."""
        return self._ready_board().layout

    def similar(self, keys: list[str]) -> list[str]:
        """Finds clips that are like these."""
        return self._ready_board().similar(keys)

    def video(self, key: str) -> Video | None:
        """Returns a clip, if it is one of those under review or a training video."""
        return self._seen.get(key)

    def ledger(self) -> Ledger:
        """Reads the decisions, which a person may also have edited by hand."""
        decisions = read_decisions(self._folder.decisions)
        learned = set(self._learned)
        shown = {
            (key := key_of(each.file)): Decided(name_of(each.file), each.label, each in learned, key in self._seen)
            for each in decisions
        }
        return Ledger(shown, len({each.file for each in learned.symmetric_difference(decisions)}))

    def decide(self, labels: dict[str, str | None]) -> None:
        """Saves a class or `NO_ACTION` for each of some clips, by their keys. None withdraws a decision."""
        with held_briefly(self._folder.decisions):
            decisions = {key_of(each.file): each for each in read_decisions(self._folder.decisions)}
            classes = [NO_ACTION, *self.layout.figures.classes, *{each.label for each in decisions.values()}]
            spellings = {
                label: spelt_as(_checked(label), classes) for label in set(labels.values()) if label is not None
            }
            for key, label in labels.items():
                earlier = decisions.pop(key, None)
                if label is None:
                    continue
                if earlier:
                    decisions[key] = earlier._replace(label=spellings[label])
                elif video := self.video(key):
                    decisions[key] = Decision.about(video, spellings[label])
                else:
                    raise SoarError("That clip is not part of this review. Reload the page.")
            write_decisions(self._folder.decisions, list(decisions.values()))

    def reload(self) -> None:
        """Begins to lay the review out for the model that is in the folder."""
        self._begin("Cross-validating the training videos", lambda: refitting.cross_validate(self._folder))

    def update(self, rejection: float) -> None:
        """Begins to fit a model with all decisions."""
        self._begin("Updating the model", lambda: refitting.update(self._folder, rejection), compare=True)

    def undo(self) -> None:
        """Begins to bring back the model from before the last update."""

        def go_back() -> Refit:
            undo(self._folder)
            return refitting.cross_validate(self._folder)

        self._begin("Going back to the previous model", go_back, compare=True)

    def wait(self) -> None:
        """Returns once no job runs."""
        with self._working:
            pass

    def _ready_board(self) -> Board:
        if self._board is None:
            raise SoarError("The videos are still being looked through.")
        return self._board

    def _begin(self, title: str, fit: Callable[[], Refit], compare: bool = False) -> None:
        if not self._working.acquire(blocking=False):
            raise SoarError(f"Wait until this is done: {self._busy}")
        self._busy, self._error = title, ""
        # A daemon, as Ctrl-C need not wait: whatever it writes appears whole or not at all.
        threading.Thread(target=self._work, args=(fit, compare), daemon=True).start()

    def _work(self, fit: Callable[[], Refit], compare: bool) -> None:
        try:
            self._show(fit(), compare)
        except (SoarError, OSError) as error:
            warn(f"Error: {error}")
            self._error = str(error).encode(errors="replace").decode()
        except Exception as error:
            warn(traceback.format_exc())
            self._error = f"A fault of soar_jax: {error!r}. The terminal has the details."
        finally:
            self._busy = ""
            self._working.release()

    def _show(self, refit: Refit, compare: bool) -> None:
        self._record = read_record(self._folder.path)
        self._pile = self._pile or gather(self._videos, refit.encoded, self._model(), self._tell)
        self._tell("Sorting the clips")
        board = Board(self._pile, refit)
        self._before = self.layout.figures if compare and self._board else None
        self._learned = refit.encoded.run.decisions
        self._seen = self._seen | board.videos
        self._board = board
        self._revision += 1

    def _tell(self, job: str) -> None:
        self._busy = job


def _checked(label: str) -> str:
    label = " ".join(label.split())
    is_printable = not any(unicodedata.category(character) in ("Cc", "Cs") for character in label)
    if not (0 < len(label) <= _LONGEST_CLASS and is_printable):
        raise SoarError(f"A class needs a name of 1 to {_LONGEST_CLASS} printable characters.")
    return label
