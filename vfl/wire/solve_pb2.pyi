from vfl.wire import session_pb2 as _session_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Round(_message.Message):
    __slots__ = ("mix", "slopes", "curvatures")
    MIX_FIELD_NUMBER: _ClassVar[int]
    SLOPES_FIELD_NUMBER: _ClassVar[int]
    CURVATURES_FIELD_NUMBER: _ClassVar[int]
    mix: _containers.RepeatedScalarFieldContainer[float]
    slopes: _session_pb2.Array
    curvatures: _session_pb2.Array
    def __init__(self, mix: _Optional[_Iterable[float]] = ..., slopes: _Optional[_Union[_session_pb2.Array, _Mapping]] = ..., curvatures: _Optional[_Union[_session_pb2.Array, _Mapping]] = ...) -> None: ...

class Atoms(_message.Message):
    __slots__ = ("values", "norms", "gain")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    NORMS_FIELD_NUMBER: _ClassVar[int]
    GAIN_FIELD_NUMBER: _ClassVar[int]
    values: _session_pb2.Array
    norms: _containers.RepeatedScalarFieldContainer[float]
    gain: float
    def __init__(self, values: _Optional[_Union[_session_pb2.Array, _Mapping]] = ..., norms: _Optional[_Iterable[float]] = ..., gain: _Optional[float] = ...) -> None: ...

class Centres(_message.Message):
    __slots__ = ("rows", "clusters", "final")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    CLUSTERS_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    rows: _session_pb2.Array
    clusters: _session_pb2.Array
    final: _session_pb2.Array
    def __init__(self, rows: _Optional[_Union[_session_pb2.Array, _Mapping]] = ..., clusters: _Optional[_Union[_session_pb2.Array, _Mapping]] = ..., final: _Optional[_Union[_session_pb2.Array, _Mapping]] = ...) -> None: ...

class SquaredLengths(_message.Message):
    __slots__ = ("all", "validation", "test")
    ALL_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    TEST_FIELD_NUMBER: _ClassVar[int]
    all: float
    validation: float
    test: float
    def __init__(self, all: _Optional[float] = ..., validation: _Optional[float] = ..., test: _Optional[float] = ...) -> None: ...
