using System.ServiceModel;
using System.ServiceModel.Channels;
using System.ServiceModel.MsmqIntegration;

namespace Tests;

public class Pick
{
    public string Item { get; set; } = "";
}

public sealed class RushPick : Pick;

[ServiceContract]
[ServiceKnownType(typeof(RushPick))]
public interface IWarehouse
{
    [OperationContract(IsOneWay = true, Action = "*")]
    void Take(MsmqMessage<Pick> message);
}

public sealed class Warehouse : IWarehouse
{
    public void Take(MsmqMessage<Pick> message) =>
        Till.Handle($"{message.Body.GetType().Name} {message.Body.Item} {message.Label} {message.Id} {message.ResponseQueue?.OriginalString}");
}

/// <summary>The equal of msmqIntegrationBinding, against programs that use plain queues.</summary>
public sealed class IntegrationTests : WcfFixture
{
    public void A_service_gets_plain_messages_with_their_properties_and_sets_others_aside()
    {
        Shop();
        using var host = Host<Warehouse>();
        var queue = new MessageQueue("picks");
        var first = new QueuedMessage(new Pick { Item = "tea" }) { Label = "first", ResponseQueue = new("answers") };
        var second = new QueuedMessage(new RushPick { Item = "milk" }) { Label = "second" };
        queue.Send(first);
        queue.Send(17);
        queue.Send(second);
        Expect($@"Pick tea first {first.Id} msmq.formatname:DIRECT=OS:shop\private$\answers", $"RushPick milk second {second.Id} ");
        Contains("not the XML of a type that an operation takes", new MessageQueue("picks;poison").Peek(Patience).LastError);
    }

    /// <summary>The message is the one that .NET Framework makes of an MsmqMessage. Mono's proxy drops its content.</summary>
    public void A_client_sends_what_a_plain_queue_reads()
    {
        var queue = Shop().Create("picks");
        queue.Formatter = new XmlMessageFormatter([typeof(Pick)]);
        var message = Message.CreateMessage(MessageVersion.None, "");
        message.Properties[MsmqIntegrationMessageProperty.Name] = new MsmqIntegrationMessageProperty
        {
            Body = new Pick { Item = "tea" },
            Label = "pick",
            Priority = System.Messaging.MessagePriority.High,
            ResponseQueue = new(@"msmq.formatname:DIRECT=OS:.\private$\answers"),
        };
        new ChannelFactory<IUntyped>("picks").CreateChannel().Take(message);
        var received = queue.Receive(Patience);
        Equal("tea pick High net.msmq://shop/private/answers", $"{((Pick)received.Body).Item} {received.Label} {received.Priority} {received.ResponseQueue?.Path}");

        var typed = Client<IWarehouse>(@"msmq.formatname:DIRECT=OS:.\private$\picks", new WaypostIntegrationBinding());
        Contains("under Mono", Throws<InvalidOperationException>(() => typed.Take(new(new()))).Message);
    }
}
