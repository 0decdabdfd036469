// The constants and arguments of `qr_clear_mail`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

struct Arguments {
    Region<uint4> mail;
    i64 letters;
};
