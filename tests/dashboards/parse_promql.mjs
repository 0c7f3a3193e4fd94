// Reads a JSON list of expressions, and prints those that Prometheus 3's grammar rejects.
import { readFileSync } from "node:fs";
import { parser } from "@prometheus-io/lezer-promql";

const strict = parser.configure({ strict: true });

function rejected(expr) {
  try {
    strict.parse(expr);
    return false;
  } catch {
    return true;
  }
}

console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).filter(rejected)));
