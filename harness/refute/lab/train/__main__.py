"""Train the lab's models, one process each, and write them in the pinned models' formats."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from refute.lab.train.jobs import JOBS, run_job

Model = StrEnum("Model", list(JOBS))  # type: ignore[misc]


def main(
    out: Annotated[Path, typer.Argument(help="The folder to write the weights to.")],
    seed: int = 0,
    device: str = "cuda",
    effort: Annotated[float, typer.Option(min=0, help="Scales the steps and pictures of every stage.")] = 1.0,
    only: Annotated[list[Model] | None, typer.Option(help="Train just this model; may be repeated.")] = None,
) -> None:
    """Train the lab's models from scratch. The SAE is trained with the generator."""
    names = [str(name) for name in only or JOBS]
    with ProcessPoolExecutor(len(names), multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(run_job, name, out, seed, device, effort) for name in names]:
            job.result()


if __name__ == "__main__":
    typer.run(main)
