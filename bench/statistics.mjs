export const quantile = (values, q) => Float64Array.from(values).sort()[Math.ceil(values.length * q) - 1];
export const median = (values) => quantile(values, 0.5);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
