"""DICOM files around the tests' clips."""

import av
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate, itemize_fragment

PATIENT = "Doe^Invented"


def write_dicom(path, syntax, pixels, **tags):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID = uid.VideoEndoscopicImageStorage
    dataset.SOPInstanceUID = "2.25.1"
    dataset.PatientName = PATIENT
    dataset.update(tags)
    dataset.add_new("PixelData", "OB", pixels)
    dataset.save_as(path, enforce_file_format=True)
    return path


def wrap_stream(path, clip, syntax=uid.MPEG4HP41, fragment_bytes=1 << 30, **tags):
    data = clip.read_bytes()
    data += bytes(len(data) % 2)  # the standard allows only even lengths
    fragments = [data[i : i + fragment_bytes] for i in range(0, len(data), fragment_bytes)]
    return write_dicom(path, syntax, b"".join(map(itemize_fragment, [b"", *fragments])), **tags)


def wrap_jpegs(path, clip, fragments=1, **tags):
    with av.open(str(clip)) as file:
        frames = [bytes(packet) for packet in file.demux() if packet.size]
    pixels = encapsulate(frames, fragments, has_bot=fragments > 1)
    return write_dicom(path, uid.JPEGBaseline8Bit, pixels, NumberOfFrames=len(frames), **tags)
