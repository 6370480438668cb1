// Get Help. The methods are in this file too, so that they can be read offline.

const ABBREVIATIONS = [
  ["MFU", "Model FLOPs utilization: the share of the GPU's peak that goes to the model's own arithmetic"],
  ["FLOPs, TFLOP/s", "Floating-point operations; trillions of them a second"],
  ["SFT, LoRA", "Supervised fine-tuning of all weights; low-rank adaptation, which trains small adapters on a frozen model"],
  ["TTFT", "Time to first token"],
  ["TPOT, ITL", "Time per output token, which some tools call inter-token latency"],
  ["p50, p99", "The median and the 99th percentile: half, and 99%, of the values are lower"],
  ["FP32, BF16", "32-bit floating point; 16-bit brain floating point"],
  ["FP8, MXFP8", "8-bit floating point; the same with microscaling, a scale for each 32 values"],
  ["NVFP4, INT8", "NVIDIA's 4-bit floating point, with a scale for each 16 values; 8-bit integers"],
  ["GEMM", "General matrix multiplication"],
  ["KV cache", "The keys and values that attention keeps for each request"],
  ["TP, PP, VP, CP, EP", "Tensor, pipeline, virtual pipeline, context and expert parallelism"],
  ["FSDP", "Fully sharded data parallelism"],
  ["GPU, CPU, TPU", "Graphics, central and tensor processing unit"],
  ["CUDA, NCCL, NVML", "NVIDIA's GPU platform, its Collective Communications Library and its Management Library"],
  ["GiB, GB/s", "Gibibytes, of 2³⁰ bytes; gigabytes, of 10⁹ bytes, a second"],
  ["J, W, kWh, MWh", "Joules, watts, kilowatt-hours and megawatt-hours"],
  ["B, T", "Billions, as in 8B parameters, and trillions, as in 15T tokens"],
  ["PNG, CSV, UTC", "Portable Network Graphics, comma-separated values, Coordinated Universal Time"],
];
const HELP_PARTS = [["abbreviations", "Abbreviations"], ["bases", "Where a figure comes from"], ["glossary", "Metrics"], ["flags", "Audit flags"]];

function helpView(state) {
  const methods = byId("methods").content.cloneNode(true);
  const titles = new Map([...methods.querySelectorAll("section")].map((section) => [section.id, section.querySelector("h3").textContent]));
  const facts = { failures: failureAssumptions(), ...DATA.seriesLimits };
  for (const blank of methods.querySelectorAll("[data-fact]")) blank.textContent = facts[blank.dataset.fact];
  const metrics = [...METRICS.values()];
  const glossary = table([
    { title: "Metric", cell: (metric) => el("b", { id: `metric-${metric.key}` }, metric.title) },
    { title: "Definition", cell: (metric) => metric.definition },
    { title: "Better", cell: (metric) => el("span.whole", metric.better && `${capital(metric.better)} is better`) },
    { title: "Method", cell: (metric) => link("help", { method: metric.method }, titles.get(`method-${metric.method}`)) },
  ], metrics);
  glossary.tBodies[0].rows[metrics.findIndex((metric) => metric.key === state.metric)]?.classList.add("picked");
  return [
    el("", el("h1", "Get Help"), el("p.muted", "What each figure means, and how it was found.")),
    el("section.box.stack.tight", { id: "index" }, el("h2", "Index"),
      el("p.row", HELP_PARTS.map(([part, title]) => link("help", { part }, title))),
      el("p.row", "Methods:", [...titles].map(([id, title]) => link("help", { method: id.replace("method-", "") }, title)))),
    el("section.box.stack.tight", { id: "abbreviations" }, el("h2", "Abbreviations"), pairList(ABBREVIATIONS)),
    el("section.box.stack.tight", { id: "bases" }, el("h2", "Where a figure comes from"), pairList([
      [badge("measured"), "A run of the harness in your store. Solid bars."],
      [badge("imported"), "Read from another tool's file, which states only some settings. Dotted bars."],
      [badge("published"), "From a vendor's table, named beside it. It has throughput, and no provider, loss, memory, energy or latency. Hatched bars."],
      [badge("projected"), "Computed by harness plan, with an error band. Hollow bars and points, and dotted lines."],
      [badge("bound"), "What serving cannot beat at the GPU's quoted peaks. It is no forecast. Hollow grey bars, marked ≤ or ≥."],
      [badge("rehearsed"), "Run on the null GPU, where no kernel runs. It shows whether a job starts and fits, and is in no chart."],
      [["CPU", "smoke", "proxy"].map((kind) => badge("warn", kind)), "A trial: no GPU, a shrunken job, or a changed model. It is listed as a model of its own, and never competes with real runs."],
      [badge("warn", "emulated"), "The device lacks the format. Only the loss is compared."],
    ])),
    el("section.box.stack.tight", { id: "glossary" }, el("h2", "Metrics"), glossary),
    el("section.box.stack.prose", el("h2", "Methods"), methods),
    el("section.box.stack.tight", { id: "flags" }, el("h2", "Audit flags"), el("p.note.muted", "A run's page says what was seen."), pairList(DATA.flags.map(([flag, title, advice]) => [[capital(title), el("small.line", el("code", flag))], advice]))),
  ];
}
