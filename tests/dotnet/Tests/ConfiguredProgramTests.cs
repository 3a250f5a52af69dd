using System.Diagnostics;
using System.Globalization;

namespace Tests;

/// <summary>Whole programs, whose outbox and inbox are set in app.config.</summary>
public sealed class ConfiguredProgramTests : Fixture
{
    private static readonly int Kills = int.Parse(Environment.GetEnvironmentVariable("WAYPOST_KILLS") ?? "4", CultureInfo.InvariantCulture);

    public override TimeSpan TimeLimit => base.TimeLimit + TimeSpan.FromSeconds(10 * Kills);

    public void A_program_that_ends_at_once_or_ran_without_a_relay_has_its_messages_sent()
    {
        var shop = Shop();
        using var queue = shop.Create("orders");
        Run(shop.Data, "", Install("send-once", "shop", """<add key="Waypost.Outbox" value="Main" /><add key=" waypost.outbox.RELAY" value="False " />"""));
        Equal(0, queue.GetCount());

        // This program only receives, and still relays what the last one left.
        const string outbox = """<add key="Waypost.Outbox" value="Main" />""";
        Equal("1", Run(shop.Data, "", Install("receive-once", "shop", outbox)).Trim());
        Run(shop.Data, "", Install("send-once", "shop", outbox));

        // A stalling machine can miss the program's last moment, and then needs a next start.
        Equal("1", queue.GetCount() == 1 ? "1" : Run(shop.Data, "", Install("receive-once", "shop", outbox)).Trim());
    }

    public void A_mistake_in_the_settings_is_named()
    {
        var shop = Shop();
        foreach (var (settings, cause) in new[]
        {
            ("""<add key="Waypost.Outbox" value="Other" />""", "<connectionStrings> has none of that name"),
            ("""<add key="Waypost.Inboxes" value="Main" />""", "Waypost.Inboxes is no setting"),
        })
        {
            Contains(cause, Throws<InvalidDataException>(() => Run(shop.Data, "", Install("send-once", "shop", settings))).Message);
        }
    }

    /// <summary>Both nodes forget keys at once, and the journal counts what arrived, so the inbox cannot hide a fault of the outbox.</summary>
    public void No_order_is_lost_or_doubled_while_programs_and_nodes_are_killed()
    {
        var (shop, hq) = Pair();
        shop.ForgetKeys();
        hq.ForgetKeys();
        using var queue = hq.Create("orders");
        queue.UseJournalQueue = true;
        var (taken, booked) = (Table("shop"), Table("hq"));
        var shopCommand = Install("shop", "shop", """<add key="Waypost.Outbox" value="Main" />""");
        var hqCommand = Install("hq", "hq", """<add key="Waypost.Inbox" value="Main" />""");
        var (till, clerk) = (Watched(shop, shopCommand), Watched(hq, hqCommand));
        var random = new Random();
        for (var kill = 0; kill < Kills; kill++)
        {
            // An order that was taken after the last restart has to arrive first.
            var before = taken().Count;
            Eventually(() => booked().Count > before);
            Thread.Sleep(random.Next(40));
            switch (kill < 4 ? kill : random.Next(4))
            {
                case 0:
                    till = Restarted(till, shop, shopCommand);
                    break;
                case 1:
                    clerk = Restarted(clerk, hq, hqCommand);
                    break;
                case var which:
                    var node = which == 2 ? shop : hq;
                    node.Kill();
                    node.Start();
                    break;
            }
        }

        File.WriteAllText($"{Folder}/closed", "");
        using var outbox = new Outbox(new(() => Sqlite.Connect($"{Folder}/shop.db")), shop.Connection);
        till = Restarted(till, shop, shopCommand);
        Eventually(() => outbox.GetStatus().Messages == 0 && shop.Run("outgoing", "--json").Trim() == "[]" && queue.GetCount() == 0);
        Equal(taken(), booked().OrderBy(number => number));
        Equal(taken().Count, new MessageQueue("orders;journal", hq.Connection).GetCount());
        Console.WriteLine($"        {Kills} kills, {taken().Count} orders");
    }

    private Func<List<long>> Table(string database)
    {
        List<long> Execute(string statement)
        {
            using var connection = Sqlite.Connect($"{Folder}/{database}.db");
            connection.Open();
            return connection.Numbers(statement);
        }

        Execute("CREATE TABLE orders (number int)");
        return () => Execute("SELECT number FROM orders");
    }

    private Process Watched(Node node, string[] command)
    {
        var process = Start(node.Data, command);
        process.ErrorDataReceived += (_, line) => File.AppendAllText($"{Folder}/{command.Last()}.log", $"{line.Data}\n");
        process.BeginErrorReadLine();
        return process;
    }

    /// <summary>Ends the dead program's leases too, instead of waiting half a minute for them.</summary>
    private Process Restarted(Process program, Node node, string[] command)
    {
        True(!program.HasExited, program.HasExited ? File.ReadAllText($"{Folder}/{command.Last()}.log") : "");
        Kill(program);
        foreach (var queue in MessageQueue.GetPrivateQueuesByMachine(".", node.Connection))
        {
            node.Run("queue", "release", queue.Path);
        }

        return Watched(node, command);
    }

    /// <summary>A copy of this program with an app.config of its own. Returns its command.</summary>
    private string[] Install(string role, string database, string settings)
    {
        var folder = Directory.CreateDirectory($"{Folder}/{Guid.NewGuid():N}").FullName;
        foreach (var file in Directory.GetFiles(AppContext.BaseDirectory))
        {
            File.Copy(file, Path.Combine(folder, Path.GetFileName(file)));
        }

        var program = Path.Combine(folder, Path.GetFileName(typeof(OrderProgram).Assembly.Location));
        File.WriteAllText($"{program}.config", $"""
            <configuration>
              <appSettings>{settings}</appSettings>
              <connectionStrings>
                <add name="Main" providerName="{Sqlite.Provider}" connectionString="{Sqlite.ConnectionString($"{Folder}/{database}.db")}" />
              </connectionStrings>
            </configuration>
            """);
        return [program.EndsWith(".exe", StringComparison.Ordinal) ? "mono" : "dotnet", program, OrderProgram.Option, role];
    }
}
