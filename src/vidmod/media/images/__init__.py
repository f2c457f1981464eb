"""Still, animated and multi-page images, which image libraries handle better than FFmpeg."""

from vidmod.media.images.formats import FORMATS, identify_format
from vidmod.media.images.read import ImageFile
from vidmod.media.images.source import ImageSource
from vidmod.media.images.write import write_image

__all__ = ["FORMATS", "ImageFile", "ImageSource", "identify_format", "write_image"]
