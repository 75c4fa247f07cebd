import os
import shutil

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

if not shutil.which("nvidia-smi"):
    # The kernels' tests then run in Triton's interpreter. It must be chosen before Triton is imported.
    os.environ["TRITON_INTERPRET"] = "1"
