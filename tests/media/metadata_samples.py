"""Metadata that contains GPS coordinates."""

GPS_TEXT = "[latitude: 59.302335] [longitude: 18.203059]"

XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"
 exif:GPSLatitude="59,18.14N" GPano:ProjectionType="equirectangular">
<dc:creator><rdf:Seq><rdf:li>Ren\xc3\xa9e</rdf:li></rdf:Seq></dc:creator>
<xmp:Thumbnails>secret</xmp:Thumbnails>
</rdf:Description></rdf:RDF></x:xmpmeta>"""
