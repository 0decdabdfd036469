//! Lists of row-major matrices of different sizes, each given with its rows and columns.

mod groups;

use gpu_core::{Result, require};
use kernwright_qr::{Element, Factors, Fit, Form, Options, Qr, Routine, Shape, Solution};

pub use self::groups::{Group, Padding, Size, groups};
use crate::Device;

/// One matrix's result, and its shape.
type Matrix<T> = (Vec<T>, Shape);

/// One batch of the `members` of `list`, each padded to `size`.
fn gather<T: Element>(list: &[(&[T], Size)], members: &[usize], size: Size, padding: Padding) -> Vec<T> {
    let [rows, columns] = size;
    let mut batch = vec![T::zeroed(); members.len() * rows * columns];
    for (padded, &member) in batch.chunks_mut((rows * columns).max(1)).zip(members) {
        let (a, [m, n]) = list[member];
        padded.chunks_mut(columns).zip(a.chunks(n.max(1))).for_each(|(to, row)| to[..n].copy_from_slice(row));
        if padding == Padding::Identity {
            (m..rows).zip(n..columns).for_each(|(i, j)| padded[i * columns + j] = T::ONE);
        }
    }
    batch
}

/// The top left corner of matrix `at` of a `batch`.
fn corner<T: Copy>(batch: &[T], padded: Shape, at: usize, own: Shape) -> Vec<T> {
    let row = |i| &batch[(at * padded.rows + i) * padded.columns..][..own.columns];
    (0..own.rows).flat_map(row).copied().collect()
}

fn check<T>(list: &[(&[T], Size)], name: &str) -> Result<()> {
    for (index, &(a, [rows, columns])) in list.iter().enumerate() {
        require!(a.len() == Shape::new(1, rows, columns).len(), "{name} {index} is not {rows} x {columns}");
    }
    Ok(())
}

impl Device {
    /// Calls `work` on each group of `list`, and puts what it gives for the members back in the list's order.
    pub(crate) fn in_groups<T, R>(
        &self,
        list: &[(&[T], Size)],
        padding: Padding,
        work: impl Fn(&Group, Shape) -> Result<Vec<R>>,
    ) -> Result<Vec<R>> {
        check(list, "matrix")?;
        // The host's time goes with the work.
        let padding = if self.capabilities().is_some() { padding } else { Padding::None };
        let mut results = Vec::new();
        for group in groups(list.iter().map(|&(_, size)| size), padding) {
            let shape = Shape::new(group.members.len(), group.size[0], group.size[1]);
            results.extend(group.members.iter().copied().zip(work(&group, shape)?));
        }
        results.sort_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Both outputs of the `routine` for each matrix.
    fn factor_list<T: Element>(
        &self,
        list: &[(&[T], Size)],
        routine: impl Fn(Shape) -> Routine,
        options: &Options,
    ) -> Result<Vec<[Matrix<T::Worked>; 2]>> {
        let padding = if options.reproducible { Padding::None } else { Padding::Zeros };
        self.in_groups(list, padding, |Group { members, size, .. }, shape| {
            let arrays =
                self.perform(&routine(shape), &[&gather(list, members, *size, padding)], options)?.arrays;
            let padded = routine(shape).outputs();
            let of_member = |(at, &member): (usize, &usize)| {
                let (_, [rows, columns]) = list[member];
                let own = routine(Shape::new(1, rows, columns)).outputs();
                [0, 1].map(|index| {
                    (corner(&arrays[index], padded[index].shape, at, own[index].shape), own[index].shape)
                })
            };
            Ok(members.iter().enumerate().map(of_member).collect())
        })
    }

    /// [`qr()`](crate::qr()) of matrices of different sizes, each with its rows and columns. On a GPU they share launches,
    /// unless the options are `reproducible`.
    pub fn qr_list<T: Element>(
        &self,
        matrices: &[(&[T], [usize; 2])],
        form: impl Into<Form>,
        options: &Options,
    ) -> Result<Vec<Qr<T::Worked>>> {
        let form = form.into();
        let all = self.factor_list(matrices, |shape| Routine::qr(shape, form), options)?;
        Ok(all.into_iter().map(|[(q, q_shape), (r, r_shape)]| Qr { q, r, q_shape, r_shape }).collect())
    }

    /// The same for [`geqrf`](crate::geqrf).
    pub fn geqrf_list<T: Element>(
        &self,
        matrices: &[(&[T], [usize; 2])],
        options: &Options,
    ) -> Result<Vec<Factors<T::Worked>>> {
        let all = self.factor_list(matrices, Routine::geqrf, options)?;
        all.into_iter().map(|[(h, shape), (tau, _)]| Factors::new(shape, h, tau)).collect()
    }

    /// The same for [`lstsq`](crate::lstsq), with a B in `sides` for each of the `matrices`.
    pub fn lstsq_list<T: Element>(
        &self,
        matrices: &[(&[T], [usize; 2])],
        sides: &[(&[T], [usize; 2])],
        fit: Fit,
    ) -> Result<Vec<Solution<T::Worked>>> {
        require!(
            sides.len() == matrices.len(),
            "{} matrices need as many B, not {}",
            matrices.len(),
            sides.len()
        );
        check(sides, "B")?;
        for (index, (&(_, [rows, _]), &(_, [found, _]))) in matrices.iter().zip(sides).enumerate() {
            require!(found == rows, "B {index} must have {rows} rows, as its A has, not {found}");
        }
        let padding = if fit.least_norm { Padding::Zeros } else { Padding::Identity };
        self.in_groups(matrices, padding, |Group { members, size, .. }, shape| {
            let width = members.iter().map(|&member| sides[member].1[1]).max().unwrap_or(0);
            let a = gather(matrices, members, *size, padding);
            let all = self.lstsq(
                &a,
                shape,
                &gather(sides, members, [shape.rows, width], Padding::Zeros),
                width,
                fit,
            )?;
            let of_member = |(at, &member): (usize, &usize)| {
                let ((_, [_, n]), (_, [_, own_width])) = (matrices[member], sides[member]);
                let mut own = all.of_matrix(at);
                own.x = corner(&own.x, Shape::new(1, shape.columns, width), 0, Shape::new(1, n, own_width));
                own.residuals.truncate(own_width);
                own
            };
            Ok(members.iter().enumerate().map(of_member).collect())
        })
    }
}
