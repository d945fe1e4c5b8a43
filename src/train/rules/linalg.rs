//! Matrix products, solvers, factorisations and Fourier transforms.

/// The rules of the Fourier transforms, which differ only in the count of axes.
macro_rules! with_transforms {
    ($($suffix:literal $axes:literal),*; $($row:literal),* $(,)?) => {&[
        $(
            concat!("FFT", $suffix, "(x) -> IFFT", $suffix, "(g) * like(Prod(from(shape(g), -", $axes, "), 0), g)"),
            concat!("IFFT", $suffix, "(x) -> FFT", $suffix, "(g) / like(Prod(from(shape(g), -", $axes, "), 0), g)"),
            concat!(
                "RFFT", $suffix, "(x, lengths) -> whole = fitted(g, [..upto(shape(g), -", $axes, "), ..lengths]);",
                "fitted(like(IFFT", $suffix, "(whole), x) * like(Prod(lengths, 0), x), shape(x))"
            ),
            // Each frequency but the first and the middle one stands for its mirror image too.
            concat!(
                "IRFFT", $suffix, "(x, lengths) -> n = item(lengths, -1); k = Range(0, FloorDiv(n, 2) + 1, 1);",
                "weights = like(where(k == 0 | 2 * k == n, 1, 2), g) / like(Prod(lengths, 0), g);",
                "fitted(RFFT", $suffix, "(g, lengths, Tcomplex=dtype(x)) * like(weights, x), shape(x))"
            ),
        )*
        $($row),*
    ]};
}

pub const RULES: &[&str] = with_transforms![
    "" 1, "2D" 2, "3D" 3;
    "MatMul(a, b) ->
        $transpose_a ? MatMul(conj(b), g, transpose_a=$transpose_b, transpose_b=true)
            : MatMul(g, conj(b), transpose_b=!$transpose_b),
        $transpose_b ? MatMul(g, conj(a), transpose_a=true, transpose_b=$transpose_a)
            : MatMul(conj(a), g, transpose_a=!$transpose_a)",
    "BatchMatMul|BatchMatMulV2|BatchMatMulV3(x, y) -> a = like(x, g); b = like(y, g);
        da = $adj_x ? BatchMatMulV2(b, g, adj_x=$adj_y, adj_y=true) : BatchMatMulV2(g, b, adj_y=!$adj_y);
        db = $adj_y ? BatchMatMulV2(g, a, adj_x=true, adj_y=$adj_x) : BatchMatMulV2(a, g, adj_x=!$adj_x);
        like(unbroadcast(da, x), x), like(unbroadcast(db, y), y)",
    "MatrixInverse(a) -> -($adjoint ? dot(z, tdot(g, z)) : tdot(z, dott(g, z)))",
    "MatrixSolve(a, b) -> db = MatrixSolve(a, g, adjoint=!$adjoint);
        unbroadcast(-($adjoint ? dott(z, db) : dott(db, z)), a), unbroadcast(db, b)",
    "MatrixTriangularSolve(a, b) -> db = MatrixTriangularSolve@(a, g, adjoint=!$adjoint);
        da = -($adjoint ? dott(z, db) : dott(db, z));
        unbroadcast($lower ? lower(da) : MatrixBandPart(da, 0, -1), a), unbroadcast(db, b)",
    "MatrixDeterminant(a) -> column(column(g * conj(z))) * MatrixInverse(a, adjoint=true)",
];

pub const FACTORISATIONS: &[&str] = &[
    "LogMatrixDeterminant(a) -> column(column(g1)) * MatrixInverse(a, adjoint=true)",
    // As in TensorFlow, the matrix is taken to stay symmetric.
    "Cholesky(a) -> inverse = MatrixTriangularSolve(z, MatrixDiag(OnesLike(MatrixDiagPart(z))));
        d = dot(tdot(inverse, half_lower(tdot(z, g))), inverse); 0.5 * (d + adjoint(d))",
    // The columns past a square, which a wide matrix has, are Q times their own part of R.
    "Qr(a) -> k = size(z, -1); sizes = [k, size(a, -1) - k];
        r = SplitV(z1, sizes, -1, num_split=2); dr = SplitV(g1, sizes, -1, num_split=2);
        dq = g + dott(SplitV(a, sizes, -1, num_split=2).1, dr.1); inner = tdot(z, dq);
        rest = dot(z, lower(skew(inner + dott(r, dr))) - inner) + dq;
        square = dot(z, dr) + adjoint(MatrixTriangularSolve(r, adjoint(rest), lower=false));
        $full_matrices ? refuse('with full_matrices') : ConcatV2(square, dot(z, dr.1), -1)",
    "SelfAdjointEigV2(a) -> v = $compute_v ? z1 : SelfAdjointEigV2(a).1;
        inner = $compute_v & has_g1 ? MatrixDiag(g) + gaps(z) * tdot(v, g1) : MatrixDiag(g);
        d = dot(v, dott(inner, v)); half_lower(d + adjoint(d))",
    "Svd(a) -> thin = $compute_uv & !$full_matrices ? z : Svd(a); u = thin.1; v = thin.2; f = gaps(Square(z));
        du = tdot(u, g1); dv = tdot(v, g2);
        inner = MatrixDiag(g) + f * skew(du) * row(z) + column(z) * f * skew(dv);
        !($compute_uv & (has_g1 | has_g2)) ? dott(u * row(g), v)
        : $full_matrices ? refuse('with full_matrices')
        : dott(dot(u, inner) + (g1 - dot(u, du)) / row(z), v) + dott(u / row(z), g2 - dot(v, dv))",
];
