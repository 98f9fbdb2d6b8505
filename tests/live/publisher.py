"""A camera: python publisher.py CLIP URL SPEED sends the clip round and round."""

import itertools
import sys
import time

import av

clip, url, speed = sys.argv[1], sys.argv[2], float(sys.argv[3])
with av.open(url, "w", format="rtsp", container_options={"rtsp_transport": "tcp"}) as server:
    with av.open(clip) as file:
        stream = server.add_stream_from_template(file.streams.video[0])
        frame_s = 1 / file.streams.video[0].average_rate
        packets = [(bytes(p), p.is_keyframe) for p in file.demux(video=0) if p.size]
    due = time.monotonic()
    for number, (data, is_keyframe) in enumerate(itertools.cycle(packets)):
        packet = av.Packet(data)
        packet.stream, packet.time_base, packet.is_keyframe = stream, frame_s, is_keyframe
        packet.pts = packet.dts = number
        server.mux(packet)
        due = max(due + frame_s / speed, time.monotonic() - 0.5)  # a stall leaves no backlog
        time.sleep(max(0, due - time.monotonic()))
