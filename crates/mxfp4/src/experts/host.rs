//! Experts on the CPU.

use gpu_core::Result;

use super::epilogue::{Projection, SwiGlu};
use super::problem::{GroupedProblem, LayerProblem, Routed};
use crate::host::products;
use crate::memory::{collect, zeros};
use crate::{Activations, Element};

/// Multiplies the rows `a` by one expert, and applies the epilogue.
fn project<T: Element, C: Element>(
    a: &[T],
    c: &mut [C],
    (projection, expert): (Projection<'_>, usize),
    activations: Activations,
    swiglu: Option<SwiGlu>,
) -> Result<()> {
    let n = projection.weights.format().rows();
    let columns = if swiglu.is_some() { n / 2 } else { n };
    products(a, &projection.weights.expert(expert)?, activations, c, columns, |sums, row| {
        for (sum, bias) in sums.iter_mut().zip(projection.bias.map_or(&[][..], |bias| &bias[expert * n..])) {
            *sum += bias;
        }
        let value = |column: usize| match swiglu {
            Some(SwiGlu { alpha, limit }) => {
                let (gate, linear) = (
                    sums[2 * column].clamp(f32::NEG_INFINITY, limit),
                    sums[2 * column + 1].clamp(-limit, limit),
                );
                gate / (1.0 + (-alpha * gate).exp()) * (linear + 1.0)
            }
            None => sums[column],
        };
        row.iter_mut().enumerate().for_each(|(column, to)| *to = C::nearest(value(column)));
    })
}

/// The grouped multiplication that [`GroupedProblem`] describes.
pub fn grouped<T: Element, C: Element>(
    a: &[T],
    counts: &[usize],
    projection: Projection<'_>,
    activations: Activations,
    swiglu: Option<SwiGlu>,
) -> Result<Vec<C>> {
    let (GroupedProblem { weights, epilogue, .. }, mut c) =
        GroupedProblem::of_host_data(a, counts, projection, activations, swiglu)?;
    let (k, columns, mut first) = (weights.columns(), epilogue.columns(weights), 0);
    for (expert, &count) in counts.iter().enumerate() {
        project(
            &a[first * k..][..count * k],
            &mut c[first * columns..][..count * columns],
            (projection, expert),
            activations,
            swiglu,
        )?;
        first += count;
    }
    Ok(c)
}

/// The layer that [`LayerProblem`] describes. `weights` are those of up and down.
pub fn layer<T: Element, Y: Element>(
    routed @ Routed { x, ids, gates }: Routed<&[T], &[i32], &[f32]>,
    top_k: usize,
    weights: [Projection<'_>; 2],
    activations: Activations,
    swiglu: SwiGlu,
) -> Result<Vec<Y>> {
    let (LayerProblem { up, down, .. }, mut y) =
        LayerProblem::of_host_data(routed, top_k, weights, activations, swiglu)?;
    let expert_of = |row: usize| usize::try_from(ids[row]).ok().filter(|&id| id < up.experts());
    let mut counts = vec![0; up.experts()];
    (0..ids.len()).filter_map(expert_of).for_each(|expert| counts[expert] += 1);
    let mut order = collect(counts.iter().sum(), (0..ids.len()).filter(|&row| expert_of(row).is_some()))?;
    order.sort_unstable_by_key(|&row| (ids[row], row));
    let token = |row: &usize| &x[row / top_k * up.columns()..][..up.columns()];
    let gathered = collect(order.len().saturating_mul(up.columns()), order.iter().flat_map(token).copied())?;
    let activated: Vec<T> = grouped(&gathered, &counts, weights[0], activations, Some(swiglu))?;
    let parts: Vec<f32> = grouped(&activated, &counts, weights[1], activations, None)?;
    let mut sums = zeros::<f32>(y.len())?;
    for (&row, part) in order.iter().zip(parts.chunks(down.rows().max(1))) {
        sums[row / top_k * down.rows()..]
            .iter_mut()
            .zip(part)
            .for_each(|(sum, part)| *sum += gates[row] * part);
    }
    y.iter_mut().zip(sums).for_each(|(y, sum)| *y = Y::nearest(sum));
    Ok(y)
}
