// conda-forge's RocksDB calls this overload of Snappy 1.2.2. The older Snappy that librocksdb-sys
// bundles has a default argument instead. setup.sh adds it to the static library.

#include <cstddef>

namespace snappy {

class Source;
class Sink;

struct CompressionOptions {
  int level = 1;
};

std::size_t Compress(Source* reader, Sink* writer, CompressionOptions options);

std::size_t Compress(Source* reader, Sink* writer) {
  return Compress(reader, writer, CompressionOptions{});
}

}  // namespace snappy
