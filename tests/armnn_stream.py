"""An encoder of Arm NN's stream, for what the real library never sends."""

import itertools
import struct
import zlib


class Encoder:
    def __init__(self, order="<", thread_bytes=4, software="Armnn 99.0", pid=7):
        self.order, self._thread = order, "I" if thread_bytes == 4 else "Q"
        self._guids, self.records = itertools.count(), []
        texts = f"{software}\0app\0".encode()
        described = self.pack(
            "10I", 0x45495434, 1 << 22, 4096, pid, 0, 0, 40, 41 + len(software), 0, 0
        )
        self.opening = self.packet(0, described + texts) + self.packet(
            0x0400, bytes([4, 8, thread_bytes])
        )
        self.start, self.end = 1 << 63, 1 << 63 | 1
        for guid, name in ((self.start, "start_of_life"), (self.end, "end_of_life")):
            self.records.append(self.pack("IQQ", 2, guid, self.label(name)))

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def packet(self, kind, body):
        return self.pack("II", kind << 16, len(body)) + body

    def string(self, text):
        content = text.encode() + b"\0"
        return self.pack("I", len(content)) + content + bytes(-len(content) % 4)

    def label(self, text):
        guid = 3 << 62 | zlib.crc32(text.encode())
        self.records.append(self.pack("IQ", 0, guid) + self.string(text))
        return guid

    def relate(self, kind, head, tail, attribute):
        attribute = self.label(attribute) if isinstance(attribute, str) else attribute
        self.records.append(self.pack("IIQQQQ", 3, kind, next(self._guids), head, tail, attribute))

    def entity(self, guid=None, **labels):
        guid = next(self._guids) if guid is None else guid
        self.records.append(self.pack("IQ", 1, guid))
        for attribute, text in labels.items():
            self.relate(3, guid, self.label(text), attribute)
        return guid

    def happen(self, entity, what, time_ns, thread=1):
        self.records.append(
            self.pack(f"IQ{self._thread}Q", 4, time_ns, thread, event := next(self._guids))
        )
        self.relate(1, entity, event, what)

    def workload(self, layer, backend="CpuRef", guid=None):
        self.relate(
            0, layer, guid := self.entity(guid, type="workload", backendId=backend), "child"
        )
        return guid

    def execute(self, workload, start_ns, end_ns, thread=1):
        self.relate(0, workload, run := self.entity(type="workload_execution"), "execution_of")
        self.happen(run, self.start, start_ns, thread)
        if end_ns is not None:
            self.happen(run, self.end, end_ns, thread)

    def directory(self):
        """One category, with a counter for each of a device's two cores: uids 5 and 6."""
        name = self.string("Busy")
        counter = self.pack("3Id3I", 6 << 16 | 5, 9 << 16, 0, 2.0, 32, 0, 32 + len(name))
        counter += name + self.string("cycles")
        category = self.pack("4I", 1 << 16, 12, 16 + len(counter), 4) + counter + self.string("Toy")
        device = self.pack("3I", 4, 9 << 16 | 2, 8) + self.string("NPU")
        head = self.pack("6I", 1 << 16, 24, 0, 0, 1 << 16, 24 + len(device))
        return self.packet(2, head + device + self.pack("I", 4) + category)

    def capture(self, time_ns, values):
        pairs = b"".join(self.pack("HI", *pair) for pair in values.items())
        return self.packet(0x0C00, self.pack("Q", time_ns) + pairs)

    def flush(self, most=50):
        records, self.records = self.records, []
        shares = (records[at : at + most] for at in range(0, len(records), most))
        return b"".join(self.packet(0x0401, b"".join(share)) for share in shares)


def random_stream(source):
    """A stream, and the name, backend, thread, start and duration of each of its workloads."""
    encoder = Encoder(source.choice("<>"), source.choice([4, 8]))
    names = [f'层 {n}"' for n in range(source.randint(1, 6))]
    backends, workloads = [source.choice(["CpuAcc", "GpuAcc"]) for _ in names], [None] * len(names)
    is_late, layers = source.random() < 0.5, [None] * len(names)
    for is_burst in [is_late, *[True] * source.randrange(2)]:
        for k, name in enumerate(names):
            layers[k] = encoder.entity(layers[k], type="layer", name=name)
            for n in range(len(names)) if is_burst else [k]:
                workloads[n] = encoder.workload(layers[k], backends[k], workloads[n])
    entry, expected = encoder.entity(type="layer", name="input"), []
    for time_ns in range(1000, 1000 + source.choice([1, 20, 200]) * 100, 100):
        k, thread, length = (
            source.randrange(-1, len(names)),
            source.choice([1, 2]),
            source.randrange(90),
        )
        encoder.execute(
            workloads[k] if k >= 0 else encoder.workload(entry), time_ns, time_ns + length, thread
        )
        expected.append(
            ([*names, "input"][k], [*backends, "CpuRef"][k], str(thread), time_ns, length)
        )
    counters = encoder.directory() + encoder.capture(5, {5: 3, 6: 2**32 - 1})
    return encoder.opening + counters + encoder.flush(source.randint(1, 90)), expected
