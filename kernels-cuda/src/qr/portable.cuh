// What the portable QR kernels share. They work in H, in global memory, on matrices of any height.
//
// A block has 256 threads and works on 32 columns of one chunk of rows. Thread i has column i / 8,
// and every eighth row from i % 8. Sums over chunks pass through scratch and are added in order.

constexpr int WIDTH = 32;
constexpr int LANES = 8;
constexpr int THREADS = WIDTH * LANES;

// The scalars that open every portable QR kernel's arguments.
struct Grid {
    i64 m, n, matrix_stride, row_stride, column_stride;  // of H
    i64 chunk_rows, first_chunk, chunks, strips, blocks;
};

// The part of a matrix that this block has.
struct Place {
    i64 matrix, strip, chunk;  // `chunk` counts from the grid's first
    i64 first_row, end_row;
    int column, lane;

    DEVICE Place(const Grid& grid, i64 block)
        : matrix(block / grid.chunks / grid.strips), strip(block / grid.chunks % grid.strips), chunk(block % grid.chunks),
          first_row((grid.first_chunk + chunk) * grid.chunk_rows), end_row(min(first_row + grid.chunk_rows, grid.m)),
          column(threadIdx.x / LANES), lane(threadIdx.x % LANES) {}
};

struct Matrix {
    real* first;
    i64 row_stride, column_stride;

    DEVICE Matrix(real* h, const Grid& grid, i64 matrix)
        : first(h + matrix * grid.matrix_stride), row_stride(grid.row_stride), column_stride(grid.column_stride) {}

    DEVICE real& operator()(i64 row, i64 column) const { return first[row * row_stride + column * column_stride]; }
};

