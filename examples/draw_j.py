"""Draw J = 3(a + bc), and print its forward and backward passes."""

import minigrad as mg

a, b, c = mg.parameter(5), mg.parameter(3), mg.parameter(2)
u = b * c
v = a + u
J = 3 * v
J.backward()

picture = mg.draw(J)
print(picture)
picture.save("J.svg")
picture.save("J.html")
assert (a.grad, b.grad, c.grad) == (3, 6, 9)
