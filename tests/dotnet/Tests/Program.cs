// The tests of Waypost.Messaging, to be run from the repository's root.
using Tests;

Sqlite.Load();
if (args.FirstOrDefault() == OrderProgram.Option)
{
    OrderProgram.Run(args[1]);
    return 0;
}

return Runner.Run(args);
