"""Made-up procedures: the order and length of their phases."""

import numpy as np

# Each phase and the scene that shows it. The two rinses look the same: only the past tells which.
SCENES = {
    "inspection": "inspection",
    "marking": "marking",
    "injection": "injection",
    "rinse_after_injection": "rinse",
    "cutting": "cutting",
    "rinse_after_cutting": "rinse",
    "clipping": "clipping",
}
LABELS = tuple(SCENES)
LOOK_ALIKES = tuple(label for label, scene in SCENES.items() if scene == "rinse")


def plan_procedure(rng: np.random.Generator) -> list[str]:
    """A label for every second. The rounds come in any order, so the clock does not help."""
    phases = ["inspection", "marking"]
    for action in rng.permutation(["injection", "cutting"] * 2):
        phases += [str(action), f"rinse_after_{action}"]
    phases.append("clipping")
    return [phase for phase in phases for _ in range(rng.integers(6, 17))]
