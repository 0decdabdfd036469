//! Experts on the CPU.

use gpu_core::Result;

use super::epilogue::{Projection, SwiGlu};
use super::problem::{GroupedProblem, LayerProblem, Routed};
use crate::host::products;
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
    let mut rows = vec![Vec::new(); up.experts()];
    for (row, &id) in ids.iter().enumerate() {
        usize::try_from(id).ok().and_then(|id| rows.get_mut(id)).into_iter().for_each(|own| own.push(row));
    }
    let (counts, order): (Vec<_>, _) = (rows.iter().map(Vec::len).collect(), rows.concat());
    let gathered: Vec<T> =
        order.iter().flat_map(|row| &x[row / top_k * up.columns()..][..up.columns()]).copied().collect();
    let activated: Vec<T> = grouped(&gathered, &counts, weights[0], activations, Some(swiglu))?;
    let parts: Vec<f32> = grouped(&activated, &counts, weights[1], activations, None)?;
    let mut sums = vec![0.0; y.len()];
    for (&row, part) in order.iter().zip(parts.chunks(down.rows().max(1))) {
        sums[row / top_k * down.rows()..]
            .iter_mut()
            .zip(part)
            .for_each(|(sum, part)| *sum += gates[row] * part);
    }
    y.iter_mut().zip(sums).for_each(|(y, sum)| *y = Y::nearest(sum));
    Ok(y)
}
