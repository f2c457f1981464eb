"""Motion JPEG, in which every frame can carry its own EXIF data and comments."""

from PIL import Image
from PIL.ExifTags import IFD, Base

from vidmod.media.codec_logs import image_warnings
from vidmod.media.codecs.bitstream import LOCATION, PRIVATE_DATA, IntraBitstream
from vidmod.media.images.read import DECODE_ERRORS
from vidmod.media.metadata.coordinates import mask_coordinate_bytes
from vidmod.media.packets import Packet, replace_payload
from vidmod.media.syntax import jpeg

# The APP segments with these prefixes are needed to decode or display a frame.
REQUIRED_PREFIXES = (b"JFIF\0", b"AVI1", b"ICC_PROFILE\0", b"Adobe", b"\0\0\0\0mjpg")


class MotionJpegBitstream(IntraBitstream):
    _exif_segment = b""  # contains only the orientation of the last replaced frame

    def scrub_payload(self, data: bytes) -> bytes:
        """Overwrite metadata in place, because some variants store the next field's offset."""
        scrubbed, start, end, offset = bytearray(data), data.find(jpeg.SIGNATURE), len(data), 0
        while (offset := data.find(jpeg.SIGNATURE, offset)) >= 0:
            for segment in jpeg.iter_segments(data, offset):
                offset = end = segment.end
                if segment.marker >= jpeg.APP0 and (payload := segment.get_payload(data)):
                    scrubbed[segment.start + 4 : end] = self._scrub_segment(segment.marker, payload)
        trailer = data[end:].strip(b"\0\xff")  # text from a camera or a web server
        if mask_coordinate_bytes(trailer) != trailer:
            self._record_drop(LOCATION)
        return bytes(scrubbed[max(start, 0) : end if trailer else None])

    def record_replaced(self, packet: Packet) -> None:
        data = bytes(packet)
        payloads = (s.get_payload(data) for s in jpeg.iter_segments(data) if s.marker == jpeg.APP1)
        exif = next((_filter_exif(p)[0] for p in payloads if p.startswith(jpeg.EXIF_PREFIX)), b"")
        self._exif_segment = exif and jpeg.build_segment(jpeg.APP1, exif)

    def adapt_encoded(self, packet: Packet) -> Packet:
        return replace_payload(packet, jpeg.START + self._exif_segment + bytes(packet)[2:])

    def _scrub_segment(self, marker: int, payload: bytes) -> bytes:
        if payload.startswith(REQUIRED_PREFIXES):
            return payload
        has_location = (masked := mask_coordinate_bytes(payload)) != payload
        scrubbed = masked if marker == jpeg.COMMENT else b""
        if payload.startswith(jpeg.EXIF_PREFIX):
            scrubbed, has_gps = _filter_exif(payload)
            has_location |= has_gps
        scrubbed = scrubbed[: len(payload)].ljust(len(payload), b"\0")
        if scrubbed != payload:
            self._record_drop(LOCATION if has_location else PRIVATE_DATA)
        return scrubbed


def _filter_exif(payload: bytes) -> tuple[bytes, bool]:
    """Return EXIF data with only the orientation in `payload`, and whether it had a GPS IFD."""
    source, exif = Image.Exif(), Image.Exif()
    try:
        with image_warnings:
            source.load(payload)
            if (orientation := source.get(Base.Orientation)) in range(2, 9):
                exif[Base.Orientation] = int(orientation or 1)
    except DECODE_ERRORS:
        return b"", False
    return exif.tobytes() if exif else b"", IFD.GPSInfo in source
