"""A real RTSP camera on loopback: GStreamer's server, under the system's Python."""

import sys

import gi

gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    "videotestsrc is-live=true pattern=ball ! video/x-raw,format=I420,width=160,height=120,framerate=20/1 "
    "! jpegenc ! rtpjpegpay name=pay0"
)
server.get_mount_points().add_factory("/leaf", factory)
server.attach(None)
GLib.MainLoop().run()
