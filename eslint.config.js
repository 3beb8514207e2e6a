import js from "@eslint/js";

export default [
  { ignores: ["target", "testdata"] },
  js.configs.recommended,
  {
    rules: {
      // tsc reports undefined names, and it knows the globals of both the browser and Node.js.
      "no-undef": "off",
      eqeqeq: "error",
      "prefer-const": "error",
    },
  },
];
