"""The parts that a profiled step is divided into, with their titles, in the order in which they are shown."""

PARTS = {
    "gemm": "GEMM",
    "attention": "attention",
    "other_compute": "other compute",
    "exposed_communication": "exposed communication",
    "copies": "copies",
    "idle": "idle",
}
