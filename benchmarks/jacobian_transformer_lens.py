"""One document's Jacobians: the fast route against TransformerLens's `JacobianLens.fit`.

Run it from the repository's root, in an environment of its own:

    pip install torch==2.13.0 transformer-lens==4.3.0 lazy-loader scipy
"""

import argparse
from typing import Any

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.jacobian_lens import JacobianLens

from analyses.jlens.jacobian import document_jacobians
from analyses.model import load_model
from benchmarks.jacobian import worst_error
from benchmarks.timing import seconds

TEXT = " ".join(f"In {1800 + 7 * n} the river rose by {n % 9 + 2} feet." for n in range(64))


def main() -> None:
    parser = argparse.ArgumentParser(description="TransformerLens's fit against the fast route.")
    parser.add_argument("model", nargs="?", default="EleutherAI/pythia-70m")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--batches", type=int, nargs="+", default=[4, 8], help="its dim_batch")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    bridge = TransformerBridge.boot_transformers(
        options.model, device=options.device, dtype=torch.float32
    ).eval()
    model = load_model(options.model, device=options.device)
    ids = bridge.to_tokens(TEXT)[0, : options.tokens].tolist()
    found: dict[str, Any] = {}
    ours = seconds(lambda: found.update(ours=document_jacobians(model, ids, method="fast")))
    print(f"{options.model}, {len(ids)} tokens, float32: the fast route takes {ours:.1f} s")

    def fit(batch: int) -> None:
        limits = {"dim_batch": batch, "max_seq_len": options.tokens}
        found["lens"] = JacobianLens.fit(
            bridge, [TEXT], corpus="text", show_progress=False, **limits
        )

    for batch in options.batches:
        theirs = seconds(lambda batch=batch: fit(batch))
        matrices = torch.stack([j for _, j in sorted(found["lens"].jacobians.items())])
        print(
            f"  TransformerLens at dim_batch={batch}: {theirs:.1f} s, {theirs / ours:.2f}x; "
            f"the worst layer differs by {worst_error(found['ours'][:-1], matrices):.1e}"
        )


if __name__ == "__main__":
    main()
