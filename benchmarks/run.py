"""Our training step, inference and loader beside their PyTorch and MMAction2 equivalents, in one run.

python benchmarks/run.py [--json] [--quick] [--videos=FOLDER] [parity] [model] [encoder] [loader] [backbones] [batches]
python benchmarks/run.py end_to_end --workdir=RUN --videos=FOLDER

Only `end_to_end` downloads anything, namely V-JEPA 2. On an accelerator, `parity` first checks its values against the
CPU's. `loader` and `end_to_end` need the package with its bench extra, and the rest only JAX, Flax, Optax, PyTorch
and `transformers`.
"""

import argparse
import dataclasses
import importlib.util
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from parity import check_parity
from timing import Case, Result, race

_FRAMES = {"i3d_r50": 32, "r3d_50": 8, "tsm_r50": 8, "slowfast_r50": 32, "tpn_r50": 8, "resnet18": 8}
_AGREEMENT = {"float32": 1e-3, "bfloat16": 5e-2}  # of the first loss, or of the logits' norm
_USUAL_PARTS = ("parity", "model", "encoder", "loader")
_PARTS = (*_USUAL_PARTS, "backbones", "batches", "end_to_end")
_OUR_VIDEOS, _PROBED_VIDEOS = 12, 1  # in a turn


def say(text: str) -> None:
    print(text, file=sys.stderr if "--json" in sys.argv else sys.stdout, flush=True)


def torch_settings(case: Case, gpu: bool, thorough: bool) -> list[str]:
    """The first is how the released code runs: eager float32, in the default layout and with the default allocator."""
    if gpu:
        return ["count", "channels_last bfloat16", *["channels_last bfloat16 compile"] * thorough]
    tuned = ["malloc", "malloc channels_last", *["malloc channels_last compile"] * thorough]
    if case.task == "inference" and case.clips > 1:
        tuned.append("malloc channels_last one_by_one")
    return ["count", *tuned] if thorough else [f"{tuned[0]} count", *tuned[1:]]


def compare_networks(case: Case, gpu: bool, thorough: bool, rounds: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ours": "bfloat16" if gpu else ""}
        settings |= {
            f"PyTorch {words.replace('count', '')}".strip(): words for words in torch_settings(case, gpu, thorough)
        }
        contenders = {
            name: (
                f"{'jax' if name.startswith('ours') else 'torch'}_contender.py",
                dataclasses.replace(case, setting=words, folder=folder),
            )
            for name, words in settings.items()
        }
        results = race(contenders | {"matmul": ("jax_contender.py", Case("matmul"))}, rounds)
    product = results.pop("matmul")
    theirs = {name: result for name, result in results.items() if name.startswith("PyTorch")}
    plain, best, ours = (
        next(iter(theirs.values())),
        min(theirs, key=lambda name: theirs[name]["seconds"]),
        results["ours"],
    )
    say(
        f"\n{case.task}: {case.method} on {case.backbone}, {case.clips} x {case.frames} x {case.size}²; "
        f"{ours['version']}, {plain['version']}"
    )
    for name, result in results.items():
        # Of the plain network's arithmetic, so a way that needs fewer products can pass 100%.
        result["matmul_share"] = plain["flops"] / result["seconds"] / (product["flops"] / product["seconds"])
        say(
            f"  {name:42} {result['seconds']:7.4f} s {result['peak_bytes'] / 1e9:5.1f} GB, "
            f"compiled in {result['compile_seconds']:3.0f} s, {result['matmul_share']:4.0%} of "
            f"{product['flops'] / product['seconds'] / 1e9:.0f} GFLOP/s, value {result['value']:.5g}"
        )
        if abs(result["value"] / plain["value"] - 1) > _AGREEMENT["bfloat16" if gpu else "float32"]:
            raise SystemExit(f"{name} does not compute what plain PyTorch does, so the times mean nothing.")
    speedup = theirs[best]["seconds"] / ours["seconds"]
    say(f"  {speedup:.2f}x the fastest. Ours includes {ours['preprocess_seconds']:.3f} s of preprocessing.")
    return {"case": dataclasses.asdict(case), "contenders": results, "fastest": best, "speedup": speedup}


def compare_encoders(clips: int, machine: Result, thorough: bool, rounds: int) -> Result:
    precision = "bfloat16" if machine["has_bfloat16"] else "float32"
    settings = {"ours": "ours malloc", "transformers float32": "malloc"}
    settings[f"transformers {precision}"] = f"malloc {precision}"
    if thorough:
        settings[f"transformers {precision} compile"] = f"malloc {precision} compile"
    if thorough and machine["platform"] == "cpu" and importlib.util.find_spec("onnxruntime"):
        settings["ONNX Runtime float32"] = "malloc onnx"
    with tempfile.TemporaryDirectory() as folder:
        cases = {name: Case("encoder", clips=clips, setting=words, folder=folder) for name, words in settings.items()}
        results = race({name: ("encoder_contender.py", case) for name, case in cases.items()}, rounds)
    plain = results["transformers float32"]
    say(f"\nencoder: V-JEPA 2 on {clips} x 96 tokens; {results['ours']['version']}, {plain['version']}")
    for name, result in results.items():
        say(f"  {name:42} {1000 * result['seconds'] / clips:8.2f} ms a clip, value {result['value']:.5g}")
        if abs(result["value"] / plain["value"] - 1) > _AGREEMENT[precision]:
            raise SystemExit(f"{name} does not compute what plain `transformers` does, so the times mean nothing.")
    best = min((name for name in results if name != "ours"), key=lambda name: results[name]["seconds"])
    speedup = results[best]["seconds"] / results["ours"]["seconds"]
    say(f"  {speedup:.2f}x the fastest.")
    return {"contenders": results, "fastest": best, "speedup": speedup}


def compare_end_to_end(workdir: Path, videos: Path, machine: Result, rounds: int) -> Result:
    precision = "bfloat16" if machine["has_bfloat16"] else "float32"
    settings = {"ours": "ours malloc", f"transformers {precision}, and a probe": f"malloc {precision}"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run").symlink_to(workdir.absolute())
        Path(folder, "videos").mkdir()
        files = sorted(path for path in videos.absolute().rglob("*") if path.suffix.lower() in (".avi", ".mp4"))
        for number, path in enumerate(files[:_OUR_VIDEOS]):
            Path(folder, "videos", f"{number}{path.suffix}").symlink_to(path)
        case = Case("end_to_end", clips=_PROBED_VIDEOS, folder=folder)
        cases = {name: dataclasses.replace(case, setting=words) for name, words in settings.items()}
        results = race({name: ("probe_contender.py", case) for name, case in cases.items()}, rounds)
    say(f"\nend to end: from the files of {videos} to answers")
    ours, theirs = seconds = [result["seconds"] / result["value"] for result in results.values()]
    for name, each in zip(results, seconds, strict=True):
        say(f"  {name:42} {each:7.3f} s a video")
    say(f"  {theirs / ours:.1f}x.")
    return {"contenders": results, "speedup": theirs / ours}


def compare_values(device: str) -> None:
    say(f"\nparity: the relative error of {device} against the CPU")
    rows = check_parity()
    for row in rows:
        errors = ", ".join(f"{kind} {error:.1e}" for kind, error in row["errors"].items())
        say(f"  {row['network']:14} {row['precision']:9} {errors}{'' if row['agree'] else '   TOO LARGE'}")
    if not all(row["agree"] for row in rows):
        raise SystemExit("The accelerator does not give the CPU's values.")


def compare_loaders(videos: Path | None, rounds: int) -> Result:
    settings = {"ours, files": "", "ours, packed": "packed", "ours, files, 2 threads": "two"}
    settings |= {"MMAction2, decord": "mmaction malloc", "MMAction2, JPEG frames": "mmaction jpeg malloc"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "videos").symlink_to(videos.absolute()) if videos else generate_videos(Path(folder, "videos"))
        cases = {name: Case("loader", clips=160, setting=words, folder=folder) for name, words in settings.items()}
        results = race({name: ("loader_contender.py", case) for name, case in cases.items()}, rounds)
    say(f"\nloader: training clips from {videos or 'generated videos'}")
    rates = {name: result["value"] / result["cpu_seconds"] for name, result in results.items()}
    for name, result in results.items():
        say(f"  {name:42} {rates[name]:5.0f} a CPU-second, {result['value'] / result['seconds']:5.0f} a second")
    best = max(rate for name, rate in rates.items() if name.startswith("MMAction2"))
    say(f"  {rates['ours, files'] / best:.2f}x the fastest from files, and {rates['ours, packed'] / best:.2f}x packed.")
    return {
        "contenders": results,
        "speedup": rates["ours, files"] / best,
        "packed_speedup": rates["ours, packed"] / best,
    }


def generate_videos(folder: Path) -> None:
    """Drifting textures in UCF101's format: 320x240 MPEG-4 with a key frame every 12."""
    import av
    from scipy import ndimage

    folder.mkdir()
    for number in range(8):
        texture = ndimage.gaussian_filter(np.random.default_rng(number).standard_normal((400, 480, 3)), (3, 3, 0))
        texture = (128 + 40 * texture / texture.std()).clip(0, 255).astype(np.uint8)
        with av.open(str(folder / f"{number}.avi"), "w") as container:
            stream = container.add_stream("mpeg4", rate=25, width=320, height=240, bit_rate=600_000)
            for shift in range(160):
                frame = np.ascontiguousarray(texture[shift : shift + 240, shift : shift + 320])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(_PARTS)} (default: the first four)")
    parser.add_argument("--json", action="store_true", help="print the results as JSON, and the tables to stderr")
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--rounds", type=int, default=7, help="timed turns of each contender (default: 7)")
    parser.add_argument("--videos", type=Path, help="a folder of videos for the loader (default: generated ones)")
    parser.add_argument("--workdir", type=Path, help="a run of the method focus, for end_to_end")
    options = parser.parse_args()
    if set(parts := options.parts or _USUAL_PARTS) - set(_PARTS) or options.rounds < 1:
        parser.error(f"the parts are {', '.join(_PARTS)}, and there is at least one round")
    if not options.videos and "SOAR_TEST_DATA" in os.environ:
        options.videos = Path(os.environ["SOAR_TEST_DATA"], "data", "originals", "ucf101")
    if "end_to_end" in parts and not (options.workdir and options.videos):
        parser.error("end_to_end needs --workdir and --videos")

    machine = race({"probe": ("jax_contender.py", Case("matmul"))}, 1)["probe"]
    gpu = machine["platform"] != "cpu"
    results: Result = {}
    if "parity" in parts and gpu:
        compare_values(machine["device"])
    if "model" in parts:
        cases = {
            "train_step": Case("train", method="soar", clips=16 if gpu else 2),
            "inference": Case("inference", clips=48 if gpu else 3, size=256),
        }
        results |= {
            name: compare_networks(case, gpu, not options.quick, options.rounds) for name, case in cases.items()
        }
    if "encoder" in parts:
        results["encoder"] = compare_encoders(16 if gpu else 4, machine, not options.quick, options.rounds)
    if "end_to_end" in parts:
        results["end_to_end"] = compare_end_to_end(options.workdir, options.videos, machine, options.rounds)
    if "loader" in parts and all(importlib.util.find_spec(module) for module in ("decord", "soar_jax")):
        results["loader"] = compare_loaders(options.videos, options.rounds)
    elif "loader" in parts:
        say("\nThe loader is not measured. It needs: pip install -e '.[bench]'")
    shapes = [(name, 1, size) for name in _FRAMES for size in (112, 224)] if "backbones" in parts else []
    for name, clips, size in shapes + [(name, 8, 112) for name in ("i3d_r50", "resnet18") if "batches" in parts]:
        for task in ("train", "inference"):
            case = Case(task, name, "edl", clips, _FRAMES[name], size)
            results[f"{task} {name} {clips}x{size}"] = compare_networks(case, gpu, False, options.rounds)
    if options.json:
        print(
            json.dumps({"speedup": {name: result["speedup"] for name, result in results.items()}, "details": results})
        )


if __name__ == "__main__":
    main()
