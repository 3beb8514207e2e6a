// Spends its time in a JavaScript function, which node compiles while it runs.
function crunch(rounds) {
  let x = 1;
  for (let i = 0; i < rounds; i++) x = (x * 31 + i) % 1000003;
  return x;
}
let sum = 0;
for (let i = 0; i < 1500; i++) sum += crunch(100000);
console.log(sum);
