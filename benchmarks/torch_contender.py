"""Times the PyTorch baseline on the weights and clips that ours used."""

from pathlib import Path

import numpy as np
import torch
from timing import Case, Result, read_case, serve
from torch.utils.flop_counter import FlopCounterMode
from torch_networks import Model


def main(case: Case) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    model = Model(case.backbone, dict(np.load(Path(case.folder, "weights.npz")))).to(device)
    inputs = np.load(Path(case.folder, "inputs.npz"))
    clips, labels, scenes = (torch.from_numpy(inputs[name]).to(device) for name in ("clips", "labels", "scenes"))
    layout = torch.channels_last_3d if "channels_last" in case.setting else torch.contiguous_format
    clips, labels = clips.movedim(-1, 1).contiguous(memory_format=layout), labels.long()
    training = case.task == "train"
    network = (model if training else model.recognizer).to(memory_format=layout).train(training)  # type: ignore[call-overload]
    if not training:
        for unit in [module for module in network.modules() if hasattr(module, "bn")]:
            unit.conv, unit.bn = torch.nn.utils.fuse_conv_bn_eval(unit.conv, unit.bn), torch.nn.Identity()
    forward = torch.compile(network, options={"freezing": not training}) if "compile" in case.setting else network
    optimizer = torch.optim.SGD(model.parameters(), 0.001, 0.9, weight_decay=1e-4, nesterov=True, fused=True)

    def run() -> float:
        with torch.autocast(device, torch.bfloat16, "bfloat16" in case.setting), torch.set_grad_enabled(training):
            if not training:
                batches = clips.split(1) if "one_by_one" in case.setting else [clips]
                return torch.cat([forward(batch) for batch in batches]).float().norm().item()
            loss = forward(clips, labels, scenes)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 40)
        optimizer.step()
        return loss.item()

    def summary() -> Result:
        result: Result = {"peak_bytes": torch.cuda.max_memory_allocated()} if device == "cuda" else {}
        if "count" in case.setting:
            with FlopCounterMode(display=False) as counter:
                run()
            result["flops"] = counter.get_total_flops()
        return result | {"version": f"PyTorch {torch.__version__}"}

    serve(run, summary)


if __name__ == "__main__":
    main(read_case())
