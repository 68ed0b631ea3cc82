protocol_lib = static_library('protocol', 'child.c', 'dtype.c', 'element.c', 'error.c', 'finding.c', 'narrow.c',
  include_directories: root_include, pic: true)
protocol_dep = declare_dependency(link_with: protocol_lib, include_directories: root_include)

# Messages, rings and sockets. Whoever links it also links msgpack-c: libkiln always does so statically.
msgpack_dep = dependency('msgpack', static: static_deps)
wire_lib = static_library('wire',
  'memfd.c', 'message.c', 'message_check.c', 'requester.c', 'ring.c', 'socket.c', 'values.c', 'writer.c',
  # gcc warns that TSan ignores the rings' fences. They order accesses against another process, which it cannot see.
  c_args: get_option('b_sanitize') == 'thread' ? cc.get_supported_arguments('-Wno-tsan') : [],
  dependencies: [protocol_dep, msgpack_dep.partial_dependency(compile_args: true)],
  pic: true)
wire_dep = declare_dependency(link_with: wire_lib, dependencies: [protocol_dep, msgpack_dep])
