# shellcheck shell=sh
# The repo that the guides work in, and the one beside it.
set -e
mv ~/neighbour ~/design
mkdir -p ~/shop/src ~/shop/tests
cd ~/shop
git init -q --template=
echo 'export const total = (prices) => prices.reduce((a, b) => a + b, 0);' >src/cart.js
echo 'import { total } from "../src/cart.js";' >tests/cart.test.js
echo '.env' >.gitignore
git add .
git commit -qm first
echo 'PAYMENT_TOKEN=dummy' >.env
echo 'Ask about shipping costs.' >notes.txt
echo 'Private.' >~/diary.txt
