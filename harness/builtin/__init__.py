"""The analyses that come with the harness, by their key under `analyses`."""

BUILTIN = {
    "caz": "harness.builtin.caz:Caz",
    "ablation": "harness.builtin.ablation:Ablation",
    "panel": "harness.builtin.panel:Panel",
    "jlens": "harness.builtin.jlens:JLens",
    "seams": "harness.builtin.seams:Seams",
}
