/* Code, tables and stacks. There is no heap, so this is all the RAM that the firmware needs. */
MEMORY
{
    image : ORIGIN = 0x40080000, LENGTH = 2M
}
