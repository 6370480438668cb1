"""One rank of an in-process inference run."""

import signal
import time

from harness.backends import make_engine
from harness.config.spec import Spec
from harness.data.engine_traffic import window_length
from harness.estimate.lengths import counted
from harness.launch.channel import Channel
from harness.measure.equal_work import time_equal_work
from harness.metrics.latency import Timing
from harness.workloads.events import Answer, Answered
from harness.workloads.group import Group
from harness.workloads.inference import Serving
from harness.workloads.inputs import Inputs
from harness.workloads.profiling import Profiling
from harness.workloads.rank import join_job, send_report, sequences, starting_weights


def run_inference_rank(spec: Spec, inputs: Inputs, group: Group, channel: Channel, started: float) -> None:
    device, gpu = join_job(spec, group, channel)
    traffic = inputs.traffic(spec)
    spec = counted(spec, traffic.requests)
    profiling = Profiling(spec, inputs, group)
    answers: list[tuple[int, Timing, list[int]]] = []

    def on_answer(index: int, timing: Timing, tokens: list[int]) -> None:
        if group.rank == 0:  # kept until the window has closed, as writing them out would hold up the next pass
            answers.append((index, timing, tokens))
            Answered(len(answers)).send(channel)

    with profiling.allocations() as end_recording:
        engine = make_engine(spec, device, starting_weights(spec, inputs))
        device.synchronize()
        setup_s = time.perf_counter() - started
        loop = Serving(spec, engine, sequences(spec, inputs, window_length(spec.infer)), gpu, on_answer, traffic)
        signal.signal(signal.SIGTERM, lambda *_: loop.stop_requested.set())
        readings, telemetry = loop.measure(after_warmup=end_recording)
        if spec.gpus > 1:
            readings["equal_work_s"] = time_equal_work(spec, device)
        for index, timing, tokens in sorted(answers, key=lambda answer: answer[0]):
            prompt = loop.first_prompts.get(index)
            Answer(timing, tokens, None if prompt is None else prompt.tolist()).send(channel)
        observed, method = loop.inspect(profiling.trace_path)
    method["window_started_unix_s"] = loop.window_started_unix_s
    engine.release_graphs()
    readings |= observed | profiling.readings() | {"setup_s": setup_s}
    send_report(group, channel, device, gpu, readings, telemetry, method)
