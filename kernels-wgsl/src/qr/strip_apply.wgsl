// Applies reflectors to the strip, one after another. A group holds whole columns, so it needs no other group's sums, and
// if it is one band, no barrier. The next run is on its way from scratch meanwhile.

#include "strip_state.wgsl"

var<workgroup> taus: array<real, GROUPS>;

var<private> coming: Rows;
var<private> coming_tau: real;

fn fetch(reflector: u32) {
    coming_tau = tau[tau_index(reflector)];
    coming = fetch_rows(reflector, reflector);
}

fn apply_one(of_run: u32) {
    let x = read_v(of_run);
    let weight = -taus[of_run];
    var products = band_products(x);
    if BANDS > 1 {
        if lane == 0u {
            shares[of_run % 2u][band][group] = products;
        }
        workgroupBarrier();
        products = sum_of_shares(of_run, group);
    }
    add_multiples(weight * products, x);
}

fn apply(start: u32, end: u32) {
    if start >= end {
        return;
    }
    var first = start;
    fetch(min(first + group, end - 1u));
    loop {
#for tile in TILES
        v[group][tile][seat] = coming[tile];
#endfor
        if seat == 0u {
            taus[group] = coming_tau;
        }
        workgroupBarrier();
        fetch(min(first + GROUPS + group, end - 1u));
        var of_run = 0u;
        loop {
            apply_one(of_run);
            continuing {
                of_run++;
                break if of_run == min(GROUPS, end - first);
            }
        }
        // With several bands, the last reflector's barrier has shown that the run has been read.
        if BANDS == 1 {
            workgroupBarrier();
        }
        continuing {
            first += GROUPS;
            break if first >= end;
        }
    }
}
