"""The element `nntrainer`, as GStreamer's Python loader finds it.

GStreamer imports this file whenever it lists its plugins, and drops it for good if that fails. So
the rest is imported when an element starts, where a failure can be put into words.
"""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstVideo", "1.0")
from gi.repository import GLib, GObject, Gst, GstVideo  # noqa: E402

if TYPE_CHECKING:
    import nntrainer_core as nn
    from nntrainer_plugins.gstreamer.frames import Frames
    from nntrainer_plugins.gstreamer.tensors import Tensors

Gst.init(None)

_VIDEO = "video/x-raw, format={RGB, BGR, RGBx, BGRx, xRGB, xBGR, RGBA, BGRA, ARGB, ABGR, GRAY8}"
_TENSORS = "other/tensors; other/tensor"
_TEXT = "text/x-raw, format=utf8"
_SINK = Gst.Caps.from_string(f"{_VIDEO}; {_TENSORS}")
_SOURCE = Gst.Caps.from_string(f"other/tensors, format=static; {_TEXT}")
_TEMPLATES = (
    Gst.PadTemplate.new("sink", Gst.PadDirection.SINK, Gst.PadPresence.ALWAYS, _SINK),
    Gst.PadTemplate.new("src", Gst.PadDirection.SRC, Gst.PadPresence.ALWAYS, _SOURCE),
)

_FLAGS = GObject.ParamFlags.READWRITE | Gst.PARAM_MUTABLE_READY
_PROPERTIES = {
    "model": (str, "Model", "A checkpoint, or any file that nntrainer predict takes", None, _FLAGS),
    "weights": (str, "Weights", "The weights, if the model is an INI file", None, _FLAGS),
    "adapter": (str, "Adapter", "An adapter, for which the model is the base", None, _FLAGS),
    "threads": (int, "Threads", "0 for the model's own, or else all cores", 0, 2**16, 0, _FLAGS),
    "memory-budget": (str, "Memory budget", "The most for the arena, such as 8MiB", None, _FLAGS),
    "input-layout": (str, "Input layout", "Of incoming tensors: nchw or nhwc", "nchw", _FLAGS),
}


@cache
def _import_package() -> None:
    """The environment's packages go first, as the system may have older ones of the same names."""
    before = [*sys.path]
    own = str(Path(__file__).resolve().parents[3])  # a system package links to this file
    for folder in filter(None, os.environ.get("NNTRAINER_SITE", own).split(":")):
        site.addsitedir(folder)
    sys.path.sort(key=before.__contains__)
    try:
        import nntrainer_plugins.gstreamer.running  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f"GStreamer's Python cannot import nntrainer-core ({error}). Start the pipeline with "
            "env $(nntrainer config --gstreamer) in front."
        ) from None


class Nntrainer(Gst.Element):  # type: ignore[misc]
    """It makes one buffer from each, whose caps follow from the model and not from the input's."""

    __gtype_name__ = "GstNntrainer"
    __gstmetadata__ = (
        "nntrainer-core inference",
        "Filter/Analyzer/Video/Tensor",
        "Runs a saved model on video frames or tensors",
        "The nntrainer-core authors",
    )
    __gsttemplates__ = _TEMPLATES
    __gproperties__ = _PROPERTIES

    _model: "nn.Model"

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, Any] = {name: spec[-2] for name, spec in _PROPERTIES.items()}
        self._reader: Frames | Tensors | None = None
        self._fitting = _SINK
        self._stride_bytes, self._as_text, self._has_failed = 0, False, False
        self._sink, self._source = (
            Gst.Pad.new_from_template(t, t.name_template) for t in _TEMPLATES
        )
        # Methods of the class, since a pad that held its element would keep it alive for ever.
        self._sink.set_chain_function_full(Nntrainer._on_buffer)
        self._sink.set_event_function_full(Nntrainer._on_event)
        self._sink.set_query_function_full(Nntrainer._on_query)
        self.add_pad(self._sink)
        self.add_pad(self._source)

    def do_get_property(self, spec: Any) -> Any:
        return self._values[spec.name]

    def do_set_property(self, spec: Any, value: Any) -> None:
        self._values[spec.name] = value

    def do_change_state(self, transition: Any) -> Any:
        if transition == Gst.StateChange.READY_TO_PAUSED:
            self._has_failed = False
            with self._reported(Gst.ResourceError, Gst.ResourceError.READ):
                self._start()
            if self._has_failed:
                return Gst.StateChangeReturn.FAILURE
        result = Gst.Element.do_change_state(self, transition)
        if transition == Gst.StateChange.PAUSED_TO_READY:  # the stream has stopped by now
            self.__dict__.pop("_model", None)
            self._reader, self._fitting = None, _SINK
        return result

    @staticmethod
    def _on_query(pad: Any, self: "Nntrainer", query: Any) -> bool:
        if query.type == Gst.QueryType.ACCEPT_CAPS:
            # A misfit is let in, to be refused in words that "not negotiated" would lack.
            query.set_accept_caps_result(query.parse_accept_caps().can_intersect(_SINK))
            return True
        if query.type == Gst.QueryType.CAPS:
            offered = query.parse_caps() or _SINK
            caps = self._fitting if offered.can_intersect(self._fitting) else _SINK
            query.set_caps_result(offered.intersect_full(caps, Gst.CapsIntersectMode.FIRST))
            return True
        return bool(pad.query_default(self, query))

    @staticmethod
    def _on_event(pad: Any, self: "Nntrainer", event: Any) -> bool:
        if event.type == Gst.EventType.SEGMENT and event.parse_segment().format != Gst.Format.TIME:
            # A place in the input's bytes is none in the output's, but a sink would seek to it.
            (segment := Gst.Segment()).init(Gst.Format.TIME)
            return bool(self._source.push_event(Gst.Event.new_segment(segment)))
        if event.type != Gst.EventType.CAPS:
            return bool(pad.event_default(self, event))
        self._reader = None
        with self._reported(Gst.StreamError, Gst.StreamError.FORMAT):
            self._negotiate(event.parse_caps())
        return self._reader is not None

    @staticmethod
    def _on_buffer(pad: Any, self: "Nntrainer", buffer: Any) -> Any:
        if self._reader is None and self._has_failed:
            return Gst.FlowReturn.NOT_NEGOTIATED
        with self._reported(Gst.StreamError, Gst.StreamError.FAILED):
            return self._source.push(self._answer(buffer))
        return Gst.FlowReturn.ERROR

    def _start(self) -> None:
        _import_package()
        import nntrainer_core as nn
        from nntrainer_plugins.gstreamer import frames, running

        self._model = running.load(self._values)
        with suppress(nn.Error):  # it may yet be sent tensors
            if shape := frames.picture_shape(self._model):
                size = f"width={shape[2]}, height={shape[1]}"
                self._fitting = Gst.Caps.from_string(f"{_VIDEO}, {size}; {_TENSORS}")

    def _negotiate(self, caps: Any) -> None:
        import nntrainer_core as nn
        from nntrainer_plugins.gstreamer import frames, running, tensors

        fields = caps.get_structure(0)
        reader: Frames | Tensors
        if fields.get_name() == "video/x-raw":
            if not (fields.has_field("width") and fields.has_field("height")):
                raise nn.Error(f"the caps give no width and height: {caps.to_string()}")
            info = GstVideo.VideoInfo.new_from_caps(caps)
            reader = frames.Frames(self._model, info.finfo.name, info.width, info.height)
            self._stride_bytes = info.stride[0]
        else:
            reader = self._tensor_reader(fields)
        running.prepare(self._model, reader.batch)

        wanted = self._source.peer_query_caps(_SOURCE)
        self._as_text = not wanted.is_empty() and wanted.get_structure(0).has_name("text/x-raw")
        given = _TEXT
        if not self._as_text:
            has_rate, *rate = fields.get_fraction("framerate")
            given = f"other/tensors, {tensors.output_fields(self._model, reader.batch)}, "
            given += "framerate=(fraction){}/{}".format(*rate if has_rate else (0, 1))
        if not self._source.peer_query_accept_caps(result := Gst.Caps.from_string(given)):
            raise nn.Error(f"the next element does not take {given}")
        self._source.push_event(Gst.Event.new_caps(result))
        self._reader = reader

    def _tensor_reader(self, fields: Any) -> "Tensors":
        import nntrainer_core as nn
        from nntrainer_plugins.gstreamer.tensors import Tensors

        if (kind := fields.get_string("format") or "static") != "static":
            raise nn.Error(f"found {kind} tensors, but they need format=static")
        single = fields.has_name("other/tensor")
        keys = ("dimension", "type") if single else ("dimensions", "types")
        # In a pipeline's text, a single dimension is read as a number.
        dimensions, types = (fields.get_value(key) for key in keys)
        count = 1 if single else fields.get_int("num_tensors")[1]
        if not (count and dimensions and types):
            needed = " and ".join(keys) if single else "num_tensors, dimensions and types"
            raise nn.Error(f"the caps need {needed}, but they are {fields.to_string()}")
        return Tensors(
            self._model, count, str(dimensions), str(types), self._values["input-layout"]
        )

    def _answer(self, buffer: Any) -> Any:
        import nntrainer_core as nn
        from nntrainer_plugins.gstreamer import frames, running

        if self._reader is None:
            raise nn.Error("a buffer came before any caps, which must say what it holds")
        data = buffer.extract_dup(0, size) if (size := buffer.get_size()) else b""
        if isinstance(self._reader, frames.Frames):
            meta = GstVideo.buffer_get_video_meta(buffer)
            rows = (meta.offset[0], meta.stride[0]) if meta else (0, self._stride_bytes)
            inputs = self._reader.read(data, *rows)
        else:
            sizes = [buffer.get_sizes_range(i, 1)[0] for i in range(buffer.n_memory())]
            inputs = self._reader.read(data, sizes)
        outputs = running.predict(self._model, inputs)
        if self._as_text:
            blocks = [running.text(self._model, outputs)]
        else:
            blocks = [output.tobytes() for output in outputs]
        result = Gst.Buffer.new()
        for block in blocks:
            result.append_memory(Gst.Buffer.new_wrapped(block).get_memory(0))
        result.pts, result.dts, result.duration = buffer.pts, buffer.dts, buffer.duration
        return result

    @contextmanager
    def _reported(self, domain: Any, code: Any) -> Iterator[None]:
        """An exception that reached the bindings would be printed, and the pipeline would go on."""
        try:
            yield
        except Exception as error:
            self._has_failed = True
            text = (str(error) or type(error).__name__).encode(errors="backslashreplace").decode()
            failure = GLib.Error.new_literal(domain.quark(), text.replace("\0", "\\0"), code)
            self.post_message(Gst.Message.new_error(self, failure, type(error).__name__))


GObject.type_register(Nntrainer)
__gstelementfactory__ = ("nntrainer", Gst.Rank.NONE, Nntrainer)
