"""`bench cifar10` across GPUs and nodes: data-parallel training through torchrun, judged against one rank alone."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from gpuup.bench.cifar10 import Training, choose_data, short_steps, train
from gpuup.bench.result import BenchResult, BenchRun
from gpuup.bench.session import Launcher, Place, Session
from gpuup.cluster.launchers.nodes import THIS_MACHINE, NodeChoice, Nodes
from gpuup.cluster.launchers.reach import reach
from gpuup.cluster.launchers.torchrun import FRAMEWORK, torchrun
from gpuup.process.run import Outcome
from gpuup.support.errors import InputError
from gpuup.support.text import count
from gpuup.survey.selection import variables_for

_SLOW_STEP_SECONDS = 0.05  # It sets the time that is asked of Slurm.
_NO_LIMIT_SECONDS = 30 * 86400  # On this machine, the probe ends itself when it makes no progress.


def train_in_parallel(session: Session, training: Training, choice: NodeChoice, ranks: int | None) -> BenchResult:
    """Train briefly on one rank, and then on `ranks` of each node, by default one for each GPU."""
    place, ranks = _place_of_all(session, choice, ranks)
    data, loops = choose_data(session, training), training.loops_at(place)
    steps, cases = training.steps or short_steps(place), len(loops) * (len(training.seeds) or 1)
    seconds = session.method.timeout + cases * steps * (_SLOW_STEP_SECONDS if place.on_gpu else 1)
    brief = replace(training, steps=min(steps, short_steps(place)), loops=loops, seeds=())
    with reach(choice, seconds=2 * seconds, dialog=session.dialog) as nodes:
        if nodes is THIS_MACHINE:
            seconds = _NO_LIMIT_SECONDS
        elif session.devices:
            raise InputError("--device names a GPU of this machine, not of the nodes", hint="Use --ranks instead.")
        else:
            place = replace(place, gpus=(), variables={} if place.on_gpu else place.variables)
        first = replace(place, gpus=place.gpus[:1], launcher=_launcher(session, nodes.first(1), 1, seconds))
        runs = train(session, brief, first, FRAMEWORK, data)
        if any(run.throughput for run in runs):
            everywhere = replace(place, launcher=_launcher(session, nodes, ranks, seconds), parallel=True)
            runs += [_with_scaling(run, runs) for run in train(session, training, everywhere, FRAMEWORK, data)]
    library = "NCCL or RCCL" if place.on_gpu else "gloo"
    session.notes.append(
        f"Data-parallel over {library} on {count(len(nodes.names), 'node')}; each rank has a batch of its own."
    )
    return session.result("cifar10", runs, data.input, hosts=nodes.names)


def _launcher(session: Session, nodes: Nodes, ranks: int | None, seconds: float) -> Launcher:
    def launch(
        probe: Sequence[str], variables: Mapping[str, str], on_line: Callable[[str], None]
    ) -> tuple[Outcome, str]:
        python = session.environment.python
        launched = torchrun(
            python, *probe, nodes=nodes, ranks_per_node=ranks, variables=variables, timeout=seconds, on_line=on_line
        )
        return launched.outcome, launched.problem

    return launch


def _place_of_all(session: Session, choice: NodeChoice, ranks: int | None) -> tuple[Place, int | None]:
    """Return the GPUs that train together, and the number of ranks on each node if it is known here."""
    if session.frameworks != (FRAMEWORK,):
        raise InputError("data-parallel training runs through torchrun, so only in torch", hint="Name only torch.")
    if choice.is_given and not session.method.cpu:
        return session.on_gpus([], {}), ranks
    places = session.each_place(FRAMEWORK)
    gpus = [gpu for place in places for gpu in place.gpus]
    if not gpus:
        return places[0], ranks or (None if places[0].on_gpu else 2)
    if len({gpu.vendor for gpu in gpus}) > 1:
        raise InputError("GPUs of different vendors cannot train together", hint="Choose one vendor's with --device.")
    if ranks and (ranks > len(gpus) or (session.devices and ranks < len(gpus))):
        raise InputError(
            f"--ranks {ranks} needs a GPU for each, and the choice is of {count(len(gpus), 'GPU')}",
            hint="Leave --ranks out to use every GPU.",
        )
    gpus = gpus[:ranks]
    variables = variables_for(gpus, session.snapshot) if session.devices or len(gpus) < len(places) else {}
    return session.on_gpus(gpus, variables), len(gpus)


def _with_scaling(run: BenchRun, alone: Sequence[BenchRun]) -> BenchRun:
    if not run.throughput:
        return run
    for single in alone:
        if single.throughput and (single.precision, single.techniques) == (run.precision, run.techniques):
            return replace(run, scaling_efficiency=run.throughput.median / (run.ranks * single.throughput.median))
    return replace(run, notes=(*run.notes, "One rank alone ran another loop, so the scaling is unknown."))
