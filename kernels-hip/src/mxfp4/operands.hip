// What a lane holds of each operand for a step of K: one block of one row.

// As MXFP4.
struct Codes {
    Words words;
    u32 scale;
};

// As 32 values of 16 bits.
struct Values {
    Words eights[4];
};
